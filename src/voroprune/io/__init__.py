"""Paths, text files, arrays on disk, and output that appears whole or not at all."""
