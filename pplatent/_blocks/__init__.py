"""What families are built from: parameters, transforms, priors and conjugate updates."""
