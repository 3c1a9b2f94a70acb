"""Pooling and the codebook, which writing and searching both use."""
