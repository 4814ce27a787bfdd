"""Reasons, Events, policy status and metrics. They follow behind the decisions."""
