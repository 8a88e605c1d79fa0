"""The `openstack wharfinger` commands. They speak only HTTP, so they work from any machine."""
