"""Frozen types, the status codec, and the only code that knows the shape of a Pod, Node or policy."""
