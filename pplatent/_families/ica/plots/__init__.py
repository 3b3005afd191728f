"""Plots of a separation."""
