"""Resolving the guests that a restored API database does not know."""
