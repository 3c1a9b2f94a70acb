"""Files in, page images and text out."""
