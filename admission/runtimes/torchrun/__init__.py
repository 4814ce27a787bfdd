"""Elastic torchrun: a supervisor in each pod starts a fixed-size torchrun for each list of members."""
