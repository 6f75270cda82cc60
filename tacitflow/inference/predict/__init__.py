"""Flow for whole clips, a pair at a time, into the files that `predict` writes."""
