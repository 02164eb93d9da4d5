"""Measurement of models under attack, and the report as data, text and HTML."""
