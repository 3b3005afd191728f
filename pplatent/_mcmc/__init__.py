"""Markov chain Monte Carlo: the samplers, one chain driver and one PyMC step adapter."""
