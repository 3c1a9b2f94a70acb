"""Worker processes, channels between processes, and what a fork must reset."""
