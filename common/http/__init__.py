"""The HTTP server, authentication, policy and errors that the HTTP services share."""
