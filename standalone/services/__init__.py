"""Small built-in identity, image, network and volume services."""
