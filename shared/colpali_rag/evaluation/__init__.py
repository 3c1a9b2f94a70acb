"""Measure retrieval on labelled questions, plan an index's size, and check a model."""
