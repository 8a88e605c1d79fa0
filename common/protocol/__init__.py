"""The messages that daemons send to each other."""
