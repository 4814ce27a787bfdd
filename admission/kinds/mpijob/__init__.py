"""Kubeflow's MPIJob v2beta1, which mpi-operator runs."""
