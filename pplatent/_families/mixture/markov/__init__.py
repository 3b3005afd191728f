"""Hidden Markov models: mixtures whose component persists in time."""
