"""Input and output of user files: tables, threat files and public data sets.

`tables` is the entry point for a table file. It selects one of the `readers`, and types the columns with
`cells`. The result goes to `preparation` for training, or to `model_inputs` for a fitted model.
"""
