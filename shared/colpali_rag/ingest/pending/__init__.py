"""Embed the pages that were stored by their text alone."""
