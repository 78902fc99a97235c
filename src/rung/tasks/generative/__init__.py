"""Models of the examples themselves, for images and for a table's rows."""
