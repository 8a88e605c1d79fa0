"""import-linter limits who may import the writers of servers and claims. This shows that there are no other writers.

Many modules import these tables to read them, so imports alone cannot show it.
"""

import ast
import configparser
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GUARDED = {"servers", "operations", "migrations", "claims"}
WRITING_METHODS = {"insert", "update", "delete", "save"}
WRITING_FUNCTIONS = {"insert", "update", "delete", "update_many", "Records", "WideRecords", "History"}
ALLOWED = {
    "apidb/servers/store.py": {"servers", "operations", "migrations"},
    "conductor/transaction/storage.py": {"claims"},
    # Writes only `revision` and `due_at`.
    "apidb/schema/server_locks.py": {"servers"},
    # Only deletes expired rows.
    "apidb/retention.py": {"servers", "operations", "migrations"},
}


def tables_written(source):
    tree = ast.parse(source)
    spellings = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "wharfinger.apidb.schema.tables":
            spellings |= {alias.asname or alias.name: alias.name.lower() for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module == "wharfinger.apidb.schema":
            for module in (alias.asname or alias.name for alias in node.names if alias.name == "tables"):
                spellings |= {f"{module}.{spelt}": name for name in GUARDED for spelt in (name, name.upper())}
    targets = []
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        owner, _, function = ast.unparse(call.func).rpartition(".")
        if function in WRITING_METHODS:
            targets.append(owner.removesuffix(".table"))
        if function in WRITING_FUNCTIONS:
            targets += map(ast.unparse, call.args)
    return {spellings.get(target) for target in targets} & GUARDED


def test_only_the_named_modules_write_servers_and_claims():
    contracts = configparser.ConfigParser()
    contracts.read(ROOT / ".importlinter")
    folders = [ROOT / name.removeprefix("wharfinger.") for name in contracts["importlinter"]["root_packages"].split()]
    sources = {str(path.relative_to(ROOT)): path.read_text() for folder in folders for path in folder.rglob("*.py")}
    writers = {name: tables_written(source) for name, source in sources.items() if "apidb.schema" in source}
    assert {name: written for name, written in writers.items() if written} == ALLOWED


@pytest.mark.parametrize(
    "statement",
    [
        "held.update().values(releasing=True)",
        "sa.delete(tables.claims)",
        "update_many(connection, held, changes)",
        "tables.CLAIMS.save(connection, before, after)",
        "tables.CLAIMS.table.insert()",
        "Records(held, Claim)",
    ],
)
def test_each_way_to_write_is_noticed(statement):
    imports = "from wharfinger.apidb.schema import tables\nfrom wharfinger.apidb.schema.tables import claims as held\n"
    assert tables_written(imports + statement) == {"claims"}
