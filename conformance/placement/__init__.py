"""Comparisons of the Placement API with the real Placement."""
