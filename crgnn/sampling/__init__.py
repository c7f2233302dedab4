"""What a step trains on: the whole graph as one batch, or mini-batches of it."""
