"""The load generator, which drives any cloud that has the Compute and Placement APIs."""
