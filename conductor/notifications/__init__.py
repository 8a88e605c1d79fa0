"""Nova's versioned notifications. Each is committed with the change that it describes, and deleted once it is sent."""
