"""Ports and volumes: what the host plugs and connects for a guest, and changes while that runs."""
