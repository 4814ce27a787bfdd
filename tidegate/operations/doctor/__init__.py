"""The checks of `tidegate doctor`. None changes anything, and each failure comes with its fix."""
