"""Traffic from the files of other tools, of spreadsheets and of topomap itself. `formats` lists the readers."""
