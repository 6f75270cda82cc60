"""Photometric distances between two images."""
