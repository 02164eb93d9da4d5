"""Saving and loading models without running code from the file. The format is described in docs/files.md."""
