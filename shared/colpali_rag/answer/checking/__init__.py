"""Hold an answer against its pages: its marks, what each answers for, and whether that is printed there."""
