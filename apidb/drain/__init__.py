"""Requests to move every server off a host, and their plans."""
