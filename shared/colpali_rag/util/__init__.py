"""Small helpers that every layer shares: images, URLs, names, vectors, retries and the atomic write."""
