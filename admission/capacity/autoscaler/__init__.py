"""Asks Cluster Autoscaler or Karpenter for the nodes that gangs lack, and to keep those held for them."""
