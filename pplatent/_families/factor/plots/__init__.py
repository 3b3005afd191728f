"""Plots of a factor model or of `pca`."""
