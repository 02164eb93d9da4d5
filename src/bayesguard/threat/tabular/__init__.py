"""Threats on tables and images."""
