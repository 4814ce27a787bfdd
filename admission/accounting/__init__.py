"""Who has held how much of each pool, and the records that keep it."""
