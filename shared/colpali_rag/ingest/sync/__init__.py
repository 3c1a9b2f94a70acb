"""Keep an index in step with a folder."""
