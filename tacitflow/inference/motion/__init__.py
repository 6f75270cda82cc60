"""From a pair's flow to what people measure. `predict`, `track` and the Python interface all stream through these."""
