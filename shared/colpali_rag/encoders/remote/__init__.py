"""Models that run in another process: behind the HTTP service, or lent through an index's folder."""
