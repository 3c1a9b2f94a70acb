"""What can be added: a file, ready vectors, page images, or a document of another index."""
