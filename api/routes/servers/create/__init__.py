"""POST /servers."""
