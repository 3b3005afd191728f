"""Fit indices and reliabilities, as papers report them."""
