"""Gymnasium's environments, which are stepped on the host."""
