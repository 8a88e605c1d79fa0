"""Nova's versioned notifications. Each is committed with the change that it tells of, and deleted once it is sent."""
