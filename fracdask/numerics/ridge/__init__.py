"""Ridge, for one tile of targets."""
