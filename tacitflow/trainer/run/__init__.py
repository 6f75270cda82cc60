"""The run folder, and the checkpoints and weights in it."""
