"""Nodes from hwloc.

XML is the one way in: this machine and synthetic strings go through the system's libhwloc to XML, and topomap reads
versions 1 to 3 of that itself, so a file loads whichever hwloc is installed, or none.
"""
