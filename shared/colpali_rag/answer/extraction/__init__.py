"""Ask each document for the same fields, and check each value on its page."""
