"""Work on what is stored: verify, repair, export, import and edit."""
