"""Random choices."""


def choose_option(rng, options):
    """Return one of `options` with its Python type, which `rng.choice` would lose. Repetition adds weight."""
    options = list(options)
    return options[rng.integers(len(options))]
