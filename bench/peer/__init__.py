"""The peer: real Nova, Placement and Keystone on loopback, with Nova's fake driver."""
