"""Images and queries in, multi-vectors out. The only package that imports torch, and only on loading."""
