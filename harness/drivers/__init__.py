"""sandboxes: one driver on a private hypervisor, without the rest of a cloud."""
