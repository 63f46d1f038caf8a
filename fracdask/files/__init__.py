"""Places on disk or at a URL, durable writes, and text tables."""
