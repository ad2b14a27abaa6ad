"""DBOS calls its workflows in a loop here. That is its fastest way, and skips its own queue."""

from dbos import DBOS, SQLAlchemyDatasource

from benchmarks.accounts import WRITES_IN_A_ROW, add_point, run_here
from benchmarks.app import app, board


def main():
    url = app.config["SQLALCHEMY_DATABASE_URI"]
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "WARNING"})
    source = SQLAlchemyDatasource.create(url)

    @source.transaction
    def write(number):
        add_point(source.sql_session(), number)

    @DBOS.workflow()
    def write_in_steps(number):
        board.stamp(number)
        for _ in range(WRITES_IN_A_ROW):
            write(number)

    DBOS.launch()
    run_here(write_in_steps)


if __name__ == "__main__":
    main()
