"""Training of Bayesian and adversarially robust networks. This package requires PyTorch."""
