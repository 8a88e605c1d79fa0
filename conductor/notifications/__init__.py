"""Sending the stored notifications, and running the usage audit."""
