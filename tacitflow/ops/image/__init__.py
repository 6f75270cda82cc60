"""Warping, filtering and resizing images and flow."""
