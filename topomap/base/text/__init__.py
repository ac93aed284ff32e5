"""Users' text files as people save them. Encodings, separators, numbers and headers are settled here and only here."""
