"""The family protocols, and the PyMC model and compiled density that follow from one."""
