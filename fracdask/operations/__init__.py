"""What is computed for each block of targets. One file for each operation."""
