"""Helpers that only tests use. Those that benchmarks and conformance runners use too are in `harness`."""
