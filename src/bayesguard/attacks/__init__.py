"""Evasion attacks on one model, verified against the threat and the model's own predictions.

`api.py` builds a `Problem`, and `engine.py` splits its rows into batches. For each batch, the solvers of
`solvers/registry.py` submit candidates and lower bounds to an `AttackState`.
"""
