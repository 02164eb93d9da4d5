"""One module for each kind of container in which users hold their rows."""
