"""The names of the tools that fracdask replaces."""
