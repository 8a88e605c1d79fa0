"""A daemon runs only on a schema that suits it, and `db sync` can be run again after it was cut short."""

import contextlib

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from harness.site import Site
from wharfinger.apidb import all_tables as apidb
from wharfinger.common.db import migrate, revisions
from wharfinger.common.db.database import Database
from wharfinger.common.db.revisions import SCHEMAS, IncompatibleSchema, Schema

MIGRATION = """
revision, down_revision, additive = "toy_{number:04}", {previous!r}, {additive}
def upgrade(): pass
"""


@pytest.fixture
def release(tmp_path, monkeypatch):
    """`release(False, True)` is the schema of code that has two migrations, of which the second is additive."""
    monkeypatch.syspath_prepend(tmp_path)

    def make(*additive):
        package = f"toy{len(additive)}_{tmp_path.name}"
        (versions := tmp_path / package / "versions").mkdir(parents=True)
        (versions / "__init__.py").touch()
        (versions.parent / "__init__.py").touch()
        (versions.parent / "env.py").write_text(f"import {migrate.__name__} as m; m.run_environment()")
        for number, flag in enumerate(additive, 1):
            previous = f"toy_{number - 1:04}" if number > 1 else None
            text = MIGRATION.format(number=number, previous=previous, additive=flag)
            (versions / f"toy_{number:04}_topic.py").write_text(text)
        return Schema("toy database", "toy", package)

    return make


def test_code_runs_on_a_later_schema_only_if_every_migration_since_is_additive(release, tmp_path):
    history = [False, True, False, True, True]
    releases = [release(*history[:count]) for count in range(1, 6)]
    url = f"sqlite:///{tmp_path}/db"

    def verdict(schema):
        with contextlib.closing(schema.enforce(Database(url))) as database:
            try:
                return database.read(lambda connection: "runs")
            except IncompatibleSchema as error:
                return "sync" if "run `wharfinger db sync`" in str(error) else "too old"

    verdicts = []
    for schema in releases:
        with contextlib.closing(Database(url)) as database:
            migrate.upgrade(database, schema.migrations)
        verdicts.append([verdict(code) for code in releases])
    assert verdicts == [
        ["runs", "sync", "sync", "sync", "sync"],
        ["runs", "runs", "sync", "sync", "sync"],
        ["too old", "too old", "runs", "sync", "sync"],
        ["too old", "too old", "runs", "runs", "sync"],
        ["too old", "too old", "runs", "runs", "runs"],
    ]


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_the_names_of_the_files_give_the_last_revision(schema):
    scripts = ScriptDirectory.from_config(migrate.alembic_config(None, schema.migrations))
    numbered = [f"{schema.prefix}_{number:04}" for number in range(int(schema.revision[-4:]), 0, -1)]
    assert [script.revision for script in scripts.walk_revisions()] == numbered


@pytest.mark.process
@pytest.mark.parametrize(
    ("kind", "section", "revision", "advice"),
    [
        ("api", "api_database", "api_0000", "run `wharfinger db sync`"),
        ("metadata", "api_database", "api_9999", "Install on this machine the release"),
        ("cell", "database", "api_0001", "This is not the cell database"),
    ],
)
def test_a_daemon_refuses_a_schema_that_does_not_suit_it(tmp_path, kind, section, revision, advice):
    url = f"sqlite:///{tmp_path}/db"
    with contextlib.closing(Database(url)) as database:
        migrate.upgrade(database, SCHEMAS[section].migrations)
        database.write(lambda db: db.exec_driver_sql("UPDATE alembic_version SET version_num = ?", (revision,)))
    with contextlib.ExitStack() as stack:
        done = Site(tmp_path, stack).run(kind, f"[{section}]\nconnection = {url}")
    assert done.returncode == 78
    assert advice in done.stderr
    assert "Traceback" not in done.stderr


class Killed(Exception):
    pass


@pytest.mark.real
def test_a_sync_that_was_cut_short_after_any_statement_can_be_run_again(mariadb):
    """Each run gets one change further than the last, and repeats what the last left unrecorded."""
    with contextlib.closing(Database(mariadb.fresh_url())) as database:
        done = set()

        @sa.event.listens_for(database.engine, "after_cursor_execute")
        def die_after_a_new_change(connection, cursor, statement, parameters, context, many):
            if context.isddl and statement not in done:
                done.add(statement)
                raise Killed

        while True:
            with contextlib.suppress(Killed):
                migrate.upgrade(database, apidb.MIGRATIONS)
                break
        assert len(done) > 30
        tables = [*apidb.METADATA, revisions.metadata]
        assert database.read(lambda db: compare_metadata(MigrationContext.configure(db), tables)) == []
