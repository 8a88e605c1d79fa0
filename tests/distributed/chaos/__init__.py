"""Random work on real processes while they are killed. A seed fixes the random choices, but not the timing."""
