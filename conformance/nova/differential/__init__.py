"""Sends the same random requests to the real Nova and to Wharfinger, and compares the replies."""
