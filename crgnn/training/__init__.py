"""Training and inference, on the whole graph or in mini-batches."""
