"""A result store: who holds it, what lies in it, and its blocks."""
