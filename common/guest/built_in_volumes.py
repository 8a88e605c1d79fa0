"""What the built-in volume service of `wharfinger up` and the libvirt driver agree on.

A volume is a raw file, named by its ID, in a folder that both are configured with. Its connection has no path, so
nothing that a volume service or its users say can make a host open another file.
"""

# The connection's `driver_volume_type`.
PROTOCOL = "wharfinger_built_in"
