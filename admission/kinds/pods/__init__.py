"""Plain pods, alone or in groups. They are gated when they are created, and stopped by deletion."""
