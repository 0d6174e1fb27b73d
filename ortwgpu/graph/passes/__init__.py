"""The rewrites between a loaded graph and the one that runs, one a file."""
