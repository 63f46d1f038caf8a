"""The one loop that runs every operation: read, apply, write, mark done."""
