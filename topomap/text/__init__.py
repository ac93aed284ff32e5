"""Users' text files as people save them. Separators, numbers and headers are settled here and only here."""
