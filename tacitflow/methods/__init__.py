"""The ways of learning without labels, one file each."""
