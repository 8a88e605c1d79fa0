"""Guests' disks, in files or in Ceph, and their other files. The driver uses `disks.Disks`."""
