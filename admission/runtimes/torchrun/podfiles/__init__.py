"""torchrun's files for its pods. See admission.runtimes.podfiles."""
