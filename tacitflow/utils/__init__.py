"""Errors, the terminal, devices and processes: pieces that know nothing of optical flow."""
