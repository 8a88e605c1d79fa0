"""Decides what happens next to a server.

The engine does no I/O: it changes records in memory and lists the messages to send.
"""
