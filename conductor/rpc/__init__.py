"""The conductor's answers to calls from the API."""
