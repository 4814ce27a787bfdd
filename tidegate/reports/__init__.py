"""What the commands that only look have to say."""
