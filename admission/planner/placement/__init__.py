"""Which nodes a gang's pods go to."""
