"""Carries disks between hosts, with no trust set up beforehand.

One host grants access to some named parts, and its terms travel in an `Offer` over the control plane. They pin its
certificate, which shows the caller that it has the right host, and hold a ticket, which shows that host the same.
"""
