"""Uploads: their form, their names, and the queue that outlives a restart."""
