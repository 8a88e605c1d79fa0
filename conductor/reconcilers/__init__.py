"""Calls to Neutron, Cinder and Glance that bring a port, volume or image to its desired state."""
