"""Frames, flow and tensors: their one form in memory, and their files."""
