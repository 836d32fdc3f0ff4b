"""Whole jobs: they join the compiled loops to a run folder, a wave of lanes at a time."""
