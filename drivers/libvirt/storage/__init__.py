"""Guests' disks, in files or in Ceph. The driver uses `disks.Disks`, and the domain XML is told `layout.Layout`."""
