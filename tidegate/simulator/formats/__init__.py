"""The job histories that are recognised. Each is translated into the cells of the simulator's own trace."""
