"""The notice before a stop, for a job of any kind, and the reports of its progress."""
