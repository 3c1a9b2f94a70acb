"""Read, encode and write documents, as a bounded pipeline."""
