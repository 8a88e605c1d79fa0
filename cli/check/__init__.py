"""`wharfinger check`: a daemon's configuration, tried against all that it names. It changes nothing."""
