"""One file for each format that targets come in."""
