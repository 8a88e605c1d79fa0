"""The operator API: the routes, not in Nova, that the `openstack wharfinger` commands call."""
