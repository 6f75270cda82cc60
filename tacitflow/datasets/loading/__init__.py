"""From a set of pairs to batches, in worker processes."""
