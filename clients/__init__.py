"""Clients for Glance, Neutron and Cinder."""
