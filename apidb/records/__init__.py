"""The records that the API database holds about a server.

Nested values are frozen. Replace them instead of changing them, so that saving detects the change.
"""
