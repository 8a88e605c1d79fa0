"""/flavors, with their access lists and extra specs."""
