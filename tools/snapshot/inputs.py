"""Seeded tables, texts and images for the snapshot."""

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn


def generate_table(row_count=500, malicious_rate=0.4):
    """Return a frame of real, integer, binary, categorical and incomplete columns, and 0/1 labels."""
    rng = np.random.default_rng(0)
    y = (rng.random(row_count) < malicious_rate).astype(int)
    columns = {
        "amount": np.exp(rng.normal(2 + y, 0.6)).round(2),
        "score": rng.normal(1.5 * y).round(3),
        "risk": rng.normal(-1.2 * y).round(3),
        "links": rng.poisson(1 + 3 * y),
        "is_new": (rng.random(row_count) < 0.2 + 0.6 * y).astype(int),
        "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(18, 70, row_count) - 8 * y),
        "channel": np.array(["shop", "web", "phone", "app"])[rng.integers(3, size=row_count) + y],
    }
    return pd.DataFrame(columns), y


def generate_numeric_table(row_count=500, malicious_rate=0.4):
    X, y = generate_table(row_count, malicious_rate)
    return X.drop(columns=["age", "channel"]), y


def generate_binary_table(row_count=400):
    rng = np.random.default_rng(1)
    y = rng.integers(2, size=row_count)
    return (rng.random((row_count, 10)) < np.where(y, 0.75, 0.2)[:, None]).astype(int), y


def generate_texts(row_count=240):
    rng = np.random.default_rng(2)
    words = np.array([f"{prefix}{suffix}" for prefix in ("mum", "the", "win") for suffix in "abcdefghijkl"])
    y = rng.integers(2, size=row_count)
    texts = [" ".join(words[rng.integers(26, size=rng.integers(5, 14)) + 10 * label]) for label in y]
    return [f"{text.capitalize()}!" for text in texts], y


def load_images(class_count=4):
    digits = load_digits(n_class=class_count)
    return (digits.images[:300, None] / 16).astype("float32"), digits.target[:300]


def build_module(input_count=64, class_count=4):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Flatten(), nn.Linear(input_count, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, class_count)
    )
