"""The main tables, and each daemon's privileges."""
