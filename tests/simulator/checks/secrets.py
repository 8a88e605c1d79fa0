"""No secret is sent to the API database in the clear, whichever table it is meant for."""

import re

import sqlalchemy as sa

from tests.simulator.world import require

# The fields of stored documents that hold an admin password, a volume's connection, or the ticket of a move.
SECRET_FIELD = re.compile(r'"(admin_password|connection|lun|terms)":')


def refuse_clear_secrets(database):
    @sa.event.listens_for(database.engine, "before_cursor_execute")
    def check(connection, cursor, statement, parameters, context, many):
        if statement.startswith(("INSERT", "UPDATE")):
            found = SECRET_FIELD.search(repr(parameters))
            require(not found, f"{found and found[1]} is stored in the clear by: {statement[:60]}")
