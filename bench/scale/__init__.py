"""A cloud of thousands of hosts: `python -m bench scale --help`."""
