"""Bare-metal servers, through ironic. Nothing is kept here: a node itself says whose server and claim it carries."""
