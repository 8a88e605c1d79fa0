"""POST /servers/{id}/action."""
