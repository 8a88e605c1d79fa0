"""The HTTP APIs mounted on the simulator, so that tests written for `wharfinger up` run in virtual time."""
