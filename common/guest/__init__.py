"""Facts about guests that the API and the drivers share."""
