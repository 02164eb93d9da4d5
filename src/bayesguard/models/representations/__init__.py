"""Exact, library-independent representations of models, on which solvers prove bounds."""
