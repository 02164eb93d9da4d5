"""Threats on texts."""
