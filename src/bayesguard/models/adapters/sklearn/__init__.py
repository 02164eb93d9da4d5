"""The adapter for scikit-learn, and the readers of its models that proofs support."""
