"""Threads, queues and pools."""
