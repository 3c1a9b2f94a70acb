"""Checksums, and reading what is stored against them."""
