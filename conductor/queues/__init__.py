"""Work that waits inside a conductor, queued so that one project's backlog does not delay the others."""
