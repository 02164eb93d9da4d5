"""One adapter for each model library. `base` defines the interface, and `registry` lists the adapters."""
