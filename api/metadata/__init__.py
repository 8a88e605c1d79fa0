"""The metadata service, from which guests read about themselves."""
