"""Qdrant, embedded or on a server. Nothing else in the package knows it."""
