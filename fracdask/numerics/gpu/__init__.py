"""All that differs on a GPU: copies to and from it, and the fused loops. It needs CuPy."""
