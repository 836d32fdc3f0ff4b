"""The FOCUS audit and the head pools built from it."""
