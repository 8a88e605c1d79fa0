"""What happens next to a server. All of it is pure: it changes records in memory, and lists what to send."""
