"""Training kernels of the linear classifier."""
