"""Results in the shapes and formats that the inputs came in."""
