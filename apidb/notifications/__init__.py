"""Nova's notifications. The API and the conductor store each with the change that it describes."""
