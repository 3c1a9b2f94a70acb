"""Plumbing that every layer shares: child processes, retries, and small checks and codecs."""
