"""Every semi-private use of PyMC, PyTensor, ArviZ and nutpie."""
