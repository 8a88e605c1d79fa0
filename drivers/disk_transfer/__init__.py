"""Carries disks and live migrations between hosts over TLS, with no trust set up in advance.

One host grants access to named parts, and sends its connection terms in an `Offer` over the control plane. The terms
have its certificate's fingerprint, which authenticates it to the client, and a ticket, which authenticates the client.
"""
