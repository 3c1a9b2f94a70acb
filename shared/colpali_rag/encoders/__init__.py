"""Images and queries in, multi-vectors out. Only `local` imports torch, and only when a model is loaded."""
