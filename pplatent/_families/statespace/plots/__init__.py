"""Plots of a series."""
