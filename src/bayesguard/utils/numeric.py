"""Numeric constants that several packages share."""

# Keeps a divisor or the argument of a logarithm above zero. It underflows in float32.
MIN_POSITIVE_VALUE = 1e-300
