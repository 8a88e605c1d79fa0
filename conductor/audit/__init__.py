"""The audit. It only reads: the books are meant to need no repair, and it is there to show that they do not."""
