"""What the commands that act on a cluster do."""
