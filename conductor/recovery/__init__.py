"""Automatic recovery: fencing a host that is down, and evacuating its servers."""
