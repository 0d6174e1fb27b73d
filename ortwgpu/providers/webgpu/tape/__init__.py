"""From kernels' plans to the tapes that a device runs."""
