"""Validating requests: checks of single values, and the bodies and queries that are made of them."""
