"""Plots of a Gaussian mixture."""
