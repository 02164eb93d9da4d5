"""Classifiers that anticipate an attacker, at prediction time or during training."""
