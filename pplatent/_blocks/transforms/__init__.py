"""Each transform to unconstrained coordinates, for PyMC and as kernels."""
