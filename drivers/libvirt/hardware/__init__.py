"""Choosing a guest's virtual hardware."""
