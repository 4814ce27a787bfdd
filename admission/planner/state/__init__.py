"""What the planner knows. Each class here is the only code that changes its own fields."""
