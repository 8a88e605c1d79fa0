"""The audit. It only reads: claims and allocations should never need repair, and the audit verifies that."""
