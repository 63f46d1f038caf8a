"""Sources of targets, and stores of results."""
