"""Calls to Neutron, Cinder and Glance that bring a port, volume or image to the state that is wanted."""
