"""A lowered Graph to a Program: kernels, buffers, and the host code around them."""
