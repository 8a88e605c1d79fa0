"""Options, and loading them from files."""
