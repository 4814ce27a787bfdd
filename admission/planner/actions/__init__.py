"""The steps of a cycle. plan.py gives their order."""
