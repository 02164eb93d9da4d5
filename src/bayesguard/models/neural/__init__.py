"""PyTorch modules and Gaussian processes as differentiable classifiers. These modules import PyTorch."""
