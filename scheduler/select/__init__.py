"""Choosing hosts for requests, and explaining the choice."""
