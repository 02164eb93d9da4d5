"""The algorithms that find evasions or prove that there are none. `registry.py` lists them in running order."""
