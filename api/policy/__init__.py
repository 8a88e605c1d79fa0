"""The Compute API's policy rules."""
