"""The main tables, the records that they hold, and each daemon's privileges."""
