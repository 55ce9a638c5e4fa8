"""Time series types, calendars, and the conversion of table rows into model batches."""
