"""The routes of old microversions that pass a request on to Glance, Neutron, Cinder or ironic, with the user's token.

Nothing is stored here, and the other service applies its own policy and quotas.
"""
