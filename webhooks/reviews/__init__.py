"""What the webhooks answer. All that depends on a job's kind is asked of its adapter."""
