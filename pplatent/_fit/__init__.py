"""EM, MAP, variational Bayes and streams."""
