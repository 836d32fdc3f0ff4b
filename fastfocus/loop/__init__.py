"""Compiled chunks of training and evaluation, and the lanes they run on."""
