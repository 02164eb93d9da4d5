"""The columns or words that evasions change most often, and example evasions."""

from __future__ import annotations

import base64
import io
from collections import Counter
from typing import NamedTuple

import numpy as np

from bayesguard.attacks.result import AttackResult
from bayesguard.data.rows import take_rows
from bayesguard.data.schema import Schema, compute_changed_mask
from bayesguard.evaluation.summary import CellChange, EvasionExample, FeatureShare, TextSegment
from bayesguard.evaluation.text_diff import diff_texts
from bayesguard.threat.base import EncodedRows, ThreatSpace
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.typing import FloatArray, Rows

MAX_EVASION_COUNT = 2_000
MAX_TEXT_EVASION_COUNT = 300
MAX_CELL_COUNT = 10**7
MAX_RANKED_CHANGES = 10
MAX_EXAMPLE_COUNT = 4


class Evidence(NamedTuple):
    """The `leaned_on` and `examples` entries of a `ModelSummary`."""

    frequent_changes: list[FeatureShare]
    examples: list[EvasionExample]


def collect_evidence(space: ThreatSpace, X: Rows, result: AttackResult) -> Evidence:
    """Rank the changes in an evenly spaced sample of the evasions, and select examples across their costs.

    Parameters
    ----------
    space : ThreatSpace
    X : table or texts
        The user's rows.
    result : AttackResult
        An attack on `X`.
    """
    evaded_indices = np.flatnonzero(result.status == "evaded")
    max_count = MAX_EVASION_COUNT if isinstance(space, TabularSpace) else MAX_TEXT_EVASION_COUNT
    sample_size = min(max_count, 1 + MAX_CELL_COUNT // space.column_count)
    row_indices = evaded_indices[select_spaced_indices(len(evaded_indices), sample_size)]
    if not len(row_indices):
        return Evidence([], [])
    originals = space.encode_rows(take_rows(X, row_indices))
    evasions = space.encode_rows(take_rows(result.X, row_indices))
    costs = result.cost[row_indices]

    examples = []
    for i in np.argsort(costs, kind="stable")[select_spaced_indices(len(costs), MAX_EXAMPLE_COUNT)]:
        example: EvasionExample = {"row": int(row_indices[i]), "cost": float(costs[i])}
        if isinstance(space, MixedSpace):
            pair = np.stack([originals[i], evasions[i]])
            example["changes"] = _diff_cells(space.schema, *space.get_matrix(pair))
            example["texts"] = _diff_text_columns(space, pair)
        elif not isinstance(space, TabularSpace):
            example["text"] = diff_texts(originals[i], evasions[i])
        elif _is_displayable_image(space):
            example["images"] = _render_images(space.schema, originals[i], evasions[i])
        else:
            example["changes"] = _diff_cells(space.schema, originals[i], evasions[i])
        examples.append(example)
    frequent_changes = [] if _is_displayable_image(space) else _rank_changes(space, originals, evasions)
    return Evidence(frequent_changes, examples)


def _is_displayable_image(space: ThreatSpace) -> bool:
    """Return whether the rows are greyscale or RGB images."""
    if not isinstance(space, TabularSpace) or not space.schema.image_shape:
        return False
    return len(space.schema.pixel_indices) in (1, 3)


def _rank_changes(space: ThreatSpace, X: EncodedRows, X_adv: EncodedRows) -> list[FeatureShare]:
    """Return the most frequent changes, each with the fraction of the rows that have it."""
    counts = Counter(name for rows in zip(X, X_adv, strict=True) for name in space.list_changes(*rows))
    return [{"name": name, "share": count / len(X)} for name, count in counts.most_common(MAX_RANKED_CHANGES)]


def _diff_cells(schema: Schema, row: FloatArray, row_adv: FloatArray) -> list[CellChange]:
    """Return the cells in which two encoded rows differ, with the user's values."""
    return [
        {
            "column": str(schema.display_names[j]),
            "from": schema.decode_value(j, row[j]),
            "to": schema.decode_value(j, row_adv[j]),
        }
        for j in np.flatnonzero(compute_changed_mask(row, row_adv)).tolist()
    ]


def _diff_text_columns(space: MixedSpace, pair: EncodedRows) -> dict[str, list[TextSegment]]:
    """Return the difference in each edited text column. `pair` is an encoded row and its evasion."""
    differences = {}
    for j in space.text_indices:
        text, text_adv = space.get_texts(pair, j)
        if text != text_adv:
            differences[str(space.schema.display_names[j])] = diff_texts(text, text_adv)
    return differences


def _render_images(schema: Schema, row: FloatArray, row_adv: FloatArray) -> dict[str, str]:
    """Return the original, the change and the evasion as PNG files. The change has its own scale."""
    image = row[schema.pixel_indices]
    image_adv = row_adv[schema.pixel_indices]
    min_value = float(np.min([image, image_adv]))
    max_value = float(np.max([image, image_adv]))
    change = image_adv - image
    max_change = np.abs(change).max()
    return {
        "original": _encode_png(image, min_value, max_value),
        "change, magnified": _encode_png(change, -max_change, max_change),
        "evasion": _encode_png(image_adv, min_value, max_value),
    }


def _encode_png(image: FloatArray, min_value: float, max_value: float) -> str:
    """Return an image as a PNG file in Base64.

    Parameters
    ----------
    image : ndarray of shape (channel_count, height, width)
        It has one or three channels.
    min_value, max_value : float
        The values that become black and white.
    """
    from matplotlib.image import imsave

    intensities = np.clip(np.moveaxis(image - min_value, 0, 2) / ((max_value - min_value) or 1), 0, 1)
    rgb_image = np.broadcast_to(intensities, (*intensities.shape[:2], 3)).copy()
    buffer = io.BytesIO()
    imsave(buffer, rgb_image, metadata={"Software": "bayesguard"})
    return base64.b64encode(buffer.getvalue()).decode()
