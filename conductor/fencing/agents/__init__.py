"""The fence agents for real devices. Each is loaded only when a host uses it."""
