"""From a matrix and its options to a checked problem."""
