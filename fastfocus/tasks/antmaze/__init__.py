"""The ant mazes: their layouts, environment, data collector and data checks."""
