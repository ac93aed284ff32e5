"""`topomap auto`: runs the user's own launch line, learns from it, and renumbers its ranks where that pays."""
