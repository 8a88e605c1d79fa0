"""Tempest's compute API tests: `python -m conformance.tempest --help`."""
