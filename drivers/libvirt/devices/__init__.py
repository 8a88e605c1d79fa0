"""Connecting ports and volumes on the host, and attaching them to running guests."""
