"""The defender's prior about the attacker. `AttackSimulator` turns it into samples of p(x' | x, y)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, get_args

import numpy as np
from sklearn.base import BaseEstimator

from bayesguard.utils.settings import check_choice, check_integer, check_number, convert_to_tuple, format_repr
from bayesguard.utils.typing import FloatArray, Label, Rows

StrategyName = Literal["utility", "cheapest", "good_words"]


class MixtureComponent(NamedTuple):
    """One attacker type at one level of level-k reasoning, with its prior weight. Level 0 does not attack."""

    attacker: Attacker
    level: int
    weight: float


class AttackerSettings(TypedDict, total=False):
    """The parameters of `Attacker`, as keyword arguments of its presets."""

    rate: float | tuple[float, float]
    levels: int | Sequence[float]
    strategy: StrategyName | Callable[..., Rows]
    utility: float | Mapping[Any, float]
    ranking: Sequence[Label]
    effort: float
    spread: float
    origins: Literal["uniform", "inverse"] | None
    origin_radius: int
    origin_draws: int
    temperature: float
    deviation: float
    surrogate: BaseEstimator | None
    types: Sequence[tuple[float, Attacker]]


@dataclass(frozen=True, kw_only=True, repr=False)
class Attacker:
    """The defender's prior about the attacker.

    The attacker chooses the x' that maximises the sum over classes c of U(c, y) * P(c | x'). The utility U
    and the beliefs P are unknown to the defender, who models them as random.

    Parameters
    ----------
    rate : float or (float, float), default=(1.0, 1.0)
        Fraction of malicious rows that are attacked, or the parameters `(a, b)` of a Beta prior on it.
    levels : int or sequence of float, default=12
        Number of equally likely levels of reasoning, or a weight for each level. Level 1 targets the
        undefended model; level k targets the defence that expects the levels below k.
    strategy : {"utility", "cheapest", "good_words"} or callable, default="utility"
        `"utility"` maximises the expected utility. `"cheapest"` makes the cheapest edit that the attacker
        expects to evade. `"good_words"` uses no model and inserts features that are typical of benign rows.
        A function `(X, y, rng) -> X_adv` must return rows that the threat allows.
    utility : float or mapping, default=0.7
        Mean of the Beta utility of a successful evasion, or a mean for each predicted class or each pair
        `(label, predicted class)`.
    ranking : sequence of labels, default=()
        Predicted classes in descending order of the attacker's preference.
    effort : float, default=0.0
        Utility that the attacker loses by spending the whole budget.
    spread : float, default=0.1
        Variance of U and of the Dirichlet P, as a fraction of the largest that keeps their densities concave.
    origins : {"uniform", "inverse"} or None, default=None
        If set, the attacker expects the defender to average over the rows near x', weighted by p*: uniformly
        or by inverse distance.
    origin_radius : int, default=1
        Maximum number of edits between x' and those rows.
    origin_draws : int, default=40
        Number of samples from p* in that average.
    temperature : float, default=0.0
        If positive, x' is sampled with probability proportional to exp(expected utility / `temperature`).
    deviation : float, default=0.0
        Each belief is multiplied by a factor that is uniform between 1 - `deviation` and 1 + `deviation`.
    surrogate : classifier or None, default=None
        A model that the attacker fits and targets instead of the defender's (grey box).
    types : sequence of (float, Attacker), default=()
        Weights and attackers of a mixture. If given, only `rate` is read from the enclosing attacker.

    Raises
    ------
    ValueError
        If a parameter is outside its range.
    """

    rate: float | tuple[float, float] = (1.0, 1.0)
    levels: int | Sequence[float] = 12
    strategy: StrategyName | Callable[..., Rows] = "utility"
    utility: float | Mapping[Any, float] = 0.7
    ranking: Sequence[Label] = ()
    effort: float = 0.0
    spread: float = 0.1
    origins: Literal["uniform", "inverse"] | None = None
    origin_radius: int = 1
    origin_draws: int = 40
    temperature: float = 0.0
    deviation: float = 0.0
    surrogate: BaseEstimator | None = None
    types: Sequence[tuple[float, Attacker]] = ()

    def __post_init__(self) -> None:
        self._validate_rate()
        self._validate_levels()
        if not callable(self.strategy):
            check_choice("strategy", self.strategy, get_args(StrategyName))
        mean_utilities = self.utility.values() if isinstance(self.utility, Mapping) else [self.utility]
        for mean_utility in mean_utilities:
            check_number("utility", mean_utility, positive=True, maximum=1)
        for name in ("effort", "spread", "deviation"):
            check_number(name, getattr(self, name), maximum=1)
        check_number("temperature", self.temperature)
        check_choice("origins", self.origins, (None, "uniform", "inverse"))
        check_number("origin_radius", self.origin_radius, positive=True)
        check_integer("origin_draws", self.origin_draws)
        object.__setattr__(self, "ranking", convert_to_tuple(self.ranking))
        self._validate_types()

    @classmethod
    def paper(cls, **changes: Unpack[AttackerSettings]) -> Attacker:
        """Return the attacker of Gallego et al.: it always attacks the undefended model and averages over p*.

        Parameters
        ----------
        **changes
            Parameters of `Attacker` that override the preset.

        Returns
        -------
        Attacker
            `Attacker(rate=1, levels=1, origins="uniform")` with `changes` applied.
        """
        return replace(cls(rate=1, levels=1, origins="uniform"), **changes)

    @classmethod
    def common_knowledge(cls, **changes: Unpack[AttackerSettings]) -> Attacker:
        """Return the published attacker with known utilities and beliefs.

        Parameters
        ----------
        **changes
            Parameters of `Attacker` that override the preset.

        Returns
        -------
        Attacker
            `Attacker.paper(spread=0.0)` with `changes` applied.
        """
        changes.setdefault("spread", 0.0)
        return cls.paper(**changes)

    @property
    def components(self) -> list[MixtureComponent]:
        """Each attacker type at each level, in ascending order of level. The weights sum to 1."""
        mean_rate = self.rate[0] / sum(self.rate) if isinstance(self.rate, tuple) else self.rate
        types = self.types or [(1.0, self)]
        total_weight = sum(type_weight for type_weight, _ in types)
        components = [MixtureComponent(self, 0, 1 - mean_rate)]
        for type_weight, attacker in types:
            level_weights = attacker._get_level_weights()
            weights = mean_rate * type_weight / total_weight * level_weights / level_weights.sum()
            for level, weight in enumerate(weights.tolist(), start=1):
                components.append(MixtureComponent(attacker, level, weight))
        return sorted(components, key=lambda component: component.level)

    @property
    def weights(self) -> FloatArray:
        """The prior weight of each element of `components`."""
        return np.array([component.weight for component in self.components])

    def __hash__(self) -> int:
        return hash((self.rate, self.levels, self.spread))

    def __repr__(self) -> str:
        return format_repr(self)

    def _get_level_weights(self) -> FloatArray:
        """Return unnormalised weights from level 1. An attacker that ignores the defender's model has one level."""
        if self.strategy not in ("utility", "cheapest") or self.surrogate is not None:
            return np.ones(1)
        return np.ones(self.levels) if isinstance(self.levels, Integral) else np.array(self.levels, float)

    def _validate_rate(self) -> None:
        if isinstance(self.rate, Real):
            check_number("rate", self.rate, maximum=1)
            return
        object.__setattr__(self, "rate", _validate_positive_numbers("rate", self.rate))
        if np.size(self.rate) != 2:
            raise ValueError(
                f"rate must be a fraction, or the two parameters of a Beta prior, not {self.rate!r}."
            )

    def _validate_levels(self) -> None:
        if not isinstance(self.levels, Integral):
            object.__setattr__(self, "levels", convert_to_tuple(self.levels))
        for weight in convert_to_tuple(self.levels):
            check_number("levels", weight)
        check_number("levels", sum(convert_to_tuple(self.levels)), positive=True)

    def _validate_types(self) -> None:
        object.__setattr__(self, "types", tuple(map(tuple, self.types)))
        for pair in self.types:
            if len(pair) != 2 or not isinstance(pair[1], Attacker) or pair[1].types:
                raise ValueError(
                    f"types must hold pairs (weight, Attacker) whose attackers have no types, not {pair!r}."
                )
        _validate_positive_numbers("Each weight in types", [weight for weight, _ in self.types])


def _validate_positive_numbers(name: str, values: float | Iterable[float]) -> tuple[float, ...]:
    for value in convert_to_tuple(values):
        check_number(name, value, positive=True)
    return convert_to_tuple(values)
