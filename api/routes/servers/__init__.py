"""/servers and everything below it, and /os-migrations."""
