"""Sources of capacity other than a QueuePolicy's own quota."""
