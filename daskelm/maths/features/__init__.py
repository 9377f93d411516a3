"""Hidden layers and kernels, and how X and y are scaled and encoded for them."""
