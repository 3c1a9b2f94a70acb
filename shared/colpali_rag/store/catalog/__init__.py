"""The small records beside the pages: documents, tombstones, named values, leases and codebooks."""
