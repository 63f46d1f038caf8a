"""Held-out scores, and the choice between candidates."""
