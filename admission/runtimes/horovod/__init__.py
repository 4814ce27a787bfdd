"""Elastic Horovod."""
