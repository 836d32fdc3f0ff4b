"""Settings: what they are, how they are read, and the checks made before anything compiles."""
