"""Helpers that every package uses and that import no other package of bayesguard."""
