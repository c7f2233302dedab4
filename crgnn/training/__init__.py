"""Algorithm 1 of the paper: the loop, the loss of one step, and the settings of a run."""
