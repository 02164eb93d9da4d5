"""Training strategies. To add one, subclass `TrainingStrategy` in a new module and list it in `registry.py`."""
