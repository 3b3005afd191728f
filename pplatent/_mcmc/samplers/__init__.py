"""One file for each sampler: its transition, its tuning and its options."""
