"""Threats on tables that have text columns."""
