"""From a design to an orthonormal basis and a map back to coefficients."""
