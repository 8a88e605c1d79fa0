"""Moving every server off a host."""
