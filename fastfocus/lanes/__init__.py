"""The lane axis: its layout over devices and processes, and its memory budget."""
