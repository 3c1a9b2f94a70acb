"""The embedded back end: Qdrant Edge in a process of its own, over a folder."""
