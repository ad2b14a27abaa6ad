"""`create_all`, Flask-Migrate and `flask queue migrate` make the same tables, in any order."""

from itertools import permutations

import flask_migrate
import pytest
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy

from flask_queueing.drivers.sql import schema
from flask_queueing.drivers.sql.tables import NAMES
from tests.cli.helpers import Commands
from tests.support.site import Say, Site, at_once

pytestmark = pytest.mark.stores("sqlite", "postgresql", "mariadb")

# Flask-Migrate's own env.py calls a deprecated method, and configures the process's logging.
ENV = """\
from alembic import context
from flask import current_app

migrate = current_app.extensions["migrate"]
with migrate.db.engine.connect() as connection:
    context.configure(connection, target_metadata=migrate.db.metadata, **migrate.configure_args)
    with context.begin_transaction():
        context.run_migrations()
"""


class Project(Site):
    def __init__(self, store, folder):
        super().__init__(store.settings, SQLAlchemy())
        self.db.Table("orders", sa.Column("id", sa.Integer, primary_key=True))
        self.folder = folder / "migrations"
        self.cli = Commands(self)
        flask_migrate.Migrate(self.app, self.db, str(self.folder))

    def create_all(self):
        self.db.metadata.create_all(self.db.engine, self.runtime.connections.app_tables.tables)

    def queue_migrate(self):
        self.cli("migrate")

    def upgrade(self):
        flask_migrate.upgrade()

    def autogenerate(self):
        """The text of a new revision."""
        known = set(self.folder.glob("versions/*.py"))
        flask_migrate.migrate()
        (new,) = set(self.folder.glob("versions/*.py")) - known
        return new.read_text()

    def execute(self, *statements):
        with self.db.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def drop_everything(self):
        self.execute(*(f"DROP TABLE {t}" for t in sa.inspect(self.db.engine).get_table_names()))

    def tables(self):
        """The queue's tables as the database describes them, types, collations and all."""
        found, engine = sa.MetaData(), self.db.engine
        found.reflect(engine, only=NAMES)
        return {
            str(statement.compile(engine))
            for table in found.tables.values()
            for statement in (
                sa.schema.CreateTable(table),
                *map(sa.schema.CreateIndex, table.indexes),
            )
        }


@pytest.fixture
def project(store, tmp_path):
    project = Project(store, tmp_path)
    with project.app.app_context():
        flask_migrate.init()
        (project.folder / "env.py").write_text(ENV)
        yield project
    project.close()


def test_every_order_gives_the_same_tables_and_keeps_the_jobs(project):
    assert "op.create_table('queue_jobs'" in project.autogenerate()
    project.create_all()
    expected = project.tables()
    assert len(expected) == 8

    for first, *others in permutations(
        [project.create_all, project.queue_migrate, project.upgrade]
    ):
        project.drop_everything()
        first()
        assert project.tables() == expected, first.__name__
        job = Say().dispatch()
        for step in others:
            step()
        assert project.tables() == expected
        assert job.state == "queued"
        flask_migrate.check()  # exits if autogenerate would find a difference

    assert "op." not in project.autogenerate()


def test_autogenerate_leaves_alone_the_tables_that_queue_migrate_has_made(project):
    project.queue_migrate()
    revision = project.autogenerate()

    assert "op.create_table('orders'" in revision
    assert "queue_" not in revision


def test_migrate_adds_what_older_tables_lack(project):
    project.queue_migrate()
    job, mysql = Say().dispatch(), project.db.engine.name == "mysql"
    project.execute(
        "DROP INDEX ix_queue_records_expires" + " ON queue_records" * mysql,
        "ALTER TABLE queue_records DROP COLUMN expires",
    )

    assert "lacks queue_records.expires" in project.cli.error("health")
    assert "Created queue_records.expires, ix_queue_records_expires" in project.cli("migrate")
    assert "up to date" in project.cli("migrate")
    assert job.state == "queued"


def test_migrate_can_run_in_several_places_at_once(project):
    driver = project.runtime.connections.app_tables
    assert any(at_once(4, lambda _: schema.migrate(driver)))
    assert schema.missing_parts(driver, indexes=True) == []


def test_migrate_does_not_touch_a_table_that_only_has_our_name(project):
    project.execute("CREATE TABLE queue_jobs (id INTEGER)")

    assert "Rename that table" in project.cli.error("migrate")
    assert sa.inspect(project.db.engine).get_table_names() == ["queue_jobs"]


@pytest.mark.stores("sqlite")
def test_tables_from_a_later_release_are_refused(project):
    project.queue_migrate()
    project.driver.transact(lambda tx: tx.put("schema", schema.VERSION + 1))

    assert "Upgrade flask-queueing" in project.cli.error("migrate")
