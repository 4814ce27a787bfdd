"""What the usage records say."""
