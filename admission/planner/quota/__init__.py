"""Guarantees, limits and borrowing. Other code asks a QuotaUsage what is left, unused or borrowed."""
