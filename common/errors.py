"""Errors that cross package boundaries."""


class SetupError(Exception):
    """A problem that the operator must fix. It is shown as one message, with no traceback."""


class Unreachable(Exception):
    """A database, bus, daemon or neighbour service did not answer. The work may or may not have been done."""
