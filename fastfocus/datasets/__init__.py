"""Offline data: readers, checks, returns and the generator."""
