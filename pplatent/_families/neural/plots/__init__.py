"""Plots of a neural latent model."""
