"""The transaction that loads a batch of servers, runs the engine on them and commits the result."""
