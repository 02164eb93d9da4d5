"""Interpretation of cells: number formats, column types, category spellings and column names."""
