"""One adapter for each job kind: the only code that knows its shape and its operator's habits."""
