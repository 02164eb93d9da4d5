"""`simulate`: the public entry point of the simulation."""

from __future__ import annotations

from bayesguard.data.dataset import Dataset
from bayesguard.data.rows import convert_to_rows
from bayesguard.models.categories import get_text_columns
from bayesguard.models.target_model import TargetModel
from bayesguard.simulation.attacker import Attacker
from bayesguard.simulation.simulator import AttackSimulator, validate_simulation_inputs
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.spec import Threat
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.typing import Labels, RandomStateLike, Rows


def simulate(
    model: object,
    X: Rows,
    y: Labels,
    *,
    threat: Threat,
    attacker: Attacker,
    reference: Rows | None = None,
    random_state: RandomStateLike = 0,
) -> Rows:
    """Return one sample of the rows that `attacker` makes from `X`.

    At every level the attacker targets `model`. Unfitted surrogates and the good words are learned from `X`
    and `y`.

    Parameters
    ----------
    model : classifier
        A fitted model of any type that `attack` accepts.
    X : array, sparse matrix or data frame of shape (row_count, column_count)
        Clean rows. Texts are not supported.
    y : array-like of shape (row_count,)
        True labels.
    threat : Threat
        The malicious labels and the feasible edits.
    attacker : Attacker
        The prior to sample from.
    reference : array, sparse matrix or data frame, default=None
        Rows from which the kinds and ranges of the columns are inferred. By default `X`.
    random_state : int, RandomState or None, default=0
        Seeds the attacks and the surrogates.

    Returns
    -------
    array, sparse matrix or data frame
        The rows after the attack, in the container of `X`. Benign rows are unchanged.

    Raises
    ------
    ValueError
        If `X` has texts that `threat` can edit, `attacker` is not an `Attacker`, or its strategy function
        violates `threat`.
    """
    dataset = Dataset(convert_to_rows(X), y)
    target_model = TargetModel(model)
    space = resolve_threat(
        threat,
        dataset.X,
        dataset.X if reference is None else reference,
        text_columns=get_text_columns(target_model),
    )
    class_indices = dataset.encode_labels(target_model.classes)
    space = validate_simulation_inputs(attacker, space)
    X_encoded = space.encode_rows(dataset.X)
    simulator = AttackSimulator.fit(attacker, space, model, X_encoded, class_indices, draw_seed(random_state))
    return simulator.attack_dataset(dataset, attacker.weights, random_state)
