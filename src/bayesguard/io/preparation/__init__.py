"""Preparation of a labelled table for training: labels, column screening and the train/test split."""
