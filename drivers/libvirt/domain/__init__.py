"""A guest's domain XML."""
