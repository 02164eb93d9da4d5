"""Conversion of a user's `random_state` to the seed from which all other randomness derives."""

from sklearn.utils import check_random_state

from bayesguard.utils.typing import RandomStateLike


def draw_seed(random_state: RandomStateLike) -> int:
    """Draw a seed that fits a signed 32-bit integer. A `RandomState` instance is advanced."""
    return int(check_random_state(random_state).randint(2**31 - 1))
