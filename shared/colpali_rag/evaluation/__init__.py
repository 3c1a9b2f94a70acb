"""Measure retrieval on labelled questions."""
