"""The connection to each cell, and what the conductor does with the messages that cells send."""
