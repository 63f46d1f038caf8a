"""Ridge for a batch of targets that each lack other samples. Stacks have the target first."""
