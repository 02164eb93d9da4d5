"""Attacks on differentiable models. These modules import PyTorch, so they are imported only on demand.

A *perturbation* is measured in cost: each column's change is multiplied by its unit cost, so the norm has no
weights. The *changes* are the same quantity in the columns' own units. Both have shape (row_count, column_count).
"""
