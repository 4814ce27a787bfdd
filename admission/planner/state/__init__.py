"""What the planner knows. Each module owns one piece of it, and is the only one to write that piece."""
