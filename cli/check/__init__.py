"""`wharfinger check`: tests a daemon's configuration against the services that it names. It changes nothing."""
