"""AB-ACRA: adversarial classification by approximate Bayesian computation (ABC)."""
