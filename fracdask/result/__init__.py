"""Open a result, expand a compact one, and put it back on its grid."""
