"""The exact constrained lasso, for one tile of targets."""
