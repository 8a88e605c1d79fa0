"""What the scheduler keeps in memory about hosts."""
