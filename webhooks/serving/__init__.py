"""The HTTPS server, and its certificate."""
