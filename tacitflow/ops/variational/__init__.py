"""Variational refinement of a flow: its data term and its solver."""
