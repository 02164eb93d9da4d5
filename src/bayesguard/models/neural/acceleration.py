"""The switch for the code that runs only on a CUDA device. docs/gpu.md lists what it controls."""

from __future__ import annotations

import os

import torch

ENVIRONMENT_VARIABLE = "BAYESGUARD_CUDA_ACCELERATION"


def is_accelerated(device: torch.device) -> bool:
    """Return whether `device` is a CUDA device and `ENVIRONMENT_VARIABLE` is set to 1."""
    return device.type == "cuda" and os.environ.get(ENVIRONMENT_VARIABLE, "0") == "1"
