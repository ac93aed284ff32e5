"""The pictures behind `topomap.plot`. Importing any of them loads matplotlib or Graphviz."""
