"""Guarantees, limits and borrowing. No other code does arithmetic on them."""
