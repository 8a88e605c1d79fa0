"""Cells, hosts, nodes, aggregates and zones."""
