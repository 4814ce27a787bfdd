"""One package for each framework whose jobs can be resized while they train."""
