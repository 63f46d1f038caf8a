"""Open targets, line them up with a design, and read them as columns."""
