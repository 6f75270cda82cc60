"""Comparing features between frames: cost volumes and candidate flows."""
