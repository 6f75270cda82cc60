"""Optimizers, their schedules, and their state under any layout."""
