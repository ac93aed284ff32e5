add_library(topomap_launchers STATIC launchers.c)
