"""The driver for bare-metal servers, through ironic. It keeps no state: each node records its server and claim."""
