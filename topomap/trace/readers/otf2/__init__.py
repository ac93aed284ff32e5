"""OTF2 archives. Only `reader` may be imported without the optional `otf2` package."""
