"""The priors that PyMC lacks, and the compiled density of every kind of prior."""
