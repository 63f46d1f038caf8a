"""Feature spaces that each have their own penalty."""
