"""What `tidegate explain` says about a job. The planner works out the figures; this words them."""
