"""A run's report.json as people read it: closing lines, tables, plots and a page."""
