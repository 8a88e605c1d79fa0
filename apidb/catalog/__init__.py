"""Flavors, keypairs, quotas and server groups."""
