"""Fencing: cutting the power of a host, so that its guests are known not to run."""
