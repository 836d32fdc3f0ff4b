"""The run folder: manifest, tables and checkpoints."""
