"""Measurement models: confirmatory factors, groups, ordinal items and Student's t."""
