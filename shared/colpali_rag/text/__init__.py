"""Search terms, figures and dates, and finding them in a page's text. Nothing here does I/O."""
