"""Plots along time."""
