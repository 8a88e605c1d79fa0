"""wharfinger-images: the gateway through which hosts read images and fill snapshots, without a login of their own."""
