"""The built-in volume service (Cinder v3)."""
