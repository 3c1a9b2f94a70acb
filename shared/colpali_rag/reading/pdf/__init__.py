"""PDF files, which PDFium reads in worker processes."""
