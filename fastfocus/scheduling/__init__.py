"""Whole jobs on the host: their context, plan, waves of lanes, phases and stopping."""
