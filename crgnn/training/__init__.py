"""The one loop that lowers an objective over a sampler's batches, and its checkpoints."""
