"""Vectors, metadata and images at rest. The only package that imports Qdrant."""
