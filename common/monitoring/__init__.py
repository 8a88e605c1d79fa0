"""What a daemon shows of itself: progress, health and metrics."""
