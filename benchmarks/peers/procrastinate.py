from procrastinate import App, PsycopgConnector

from benchmarks.app import database_url, work

app = App(connector=PsycopgConnector(conninfo=database_url))


# A plain function would pay for a hop to a thread.
@app.task
async def task(number):
    work(number)


def install():
    app.open()
    app.schema_manager.apply_schema()


def dispatch(number):
    task.defer(number=number)
