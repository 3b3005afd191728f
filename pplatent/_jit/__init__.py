"""Every semi-private use of numba: kernels, structs, vector lanes and their cache."""
