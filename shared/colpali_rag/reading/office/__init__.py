"""Office files, which LibreOffice converts to PDF."""
