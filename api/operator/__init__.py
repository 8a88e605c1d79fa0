"""Our own routes, beside Nova's: what the `openstack wharfinger` commands call."""
