"""Which workers and gangs give way to a waiting gang."""
