"""Quota held in Kueue instead of in a QueuePolicy. See docs/kueue.md for the protocol."""
