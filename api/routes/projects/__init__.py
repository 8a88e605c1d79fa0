"""What belongs to a project or user besides servers: keypairs, server groups, quotas and usage."""
