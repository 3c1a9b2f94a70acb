"""Read the words of a page that has no text of its own."""
