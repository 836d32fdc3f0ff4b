"""Statistics over seeds, figures, terminal tables and the report page."""
