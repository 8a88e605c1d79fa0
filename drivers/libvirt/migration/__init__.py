"""Live and cold migration."""
