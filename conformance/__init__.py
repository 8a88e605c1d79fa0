"""Runners of the test suites and schemas of Nova, Placement and Tempest, which they install from PyPI."""
