"""What the driver does to a guest on one host. Each operation takes the GuestContext of one driver call."""
