"""A uniform interface to any classifier, and exact representations of those that proofs support."""
