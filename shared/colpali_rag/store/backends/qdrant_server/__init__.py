"""The back end for a Qdrant server or cluster."""
