"""The binary features of a text, or of a table with text columns: its tokens, and the bins of its other columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from bayesguard.data.containers.text import TextArray
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.representations.character_table import CharacterTable
from bayesguard.models.representations.token_matcher import TokenMatcher
from bayesguard.threat.base import EncodedRows
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.settings import get_field_values
from bayesguard.utils.typing import FloatArray, IndexArray

SpaceWithTexts: TypeAlias = TextSpace | MixedSpace


class RowParts(NamedTuple):
    """Encoded rows, split into their text columns and the matrix of the table, which plain texts lack."""

    text_columns: list[TextArray]
    matrix: FloatArray | None

    @classmethod
    def from_encoded(cls, space: SpaceWithTexts, X: EncodedRows) -> RowParts:
        if isinstance(space, TextSpace):
            return cls([X], None)
        return cls([space.get_texts(X, index) for index in space.text_indices], space.get_matrix(X))


@dataclass
class TokenFeatures:
    """Maps rows to the features of each text column's `TokenMatcher`, followed by one feature for each bin.

    Parameters
    ----------
    character_table : CharacterTable
        Normalises all text columns.
    vocabularies : list of list of list of str
        The spellings of the tokens, by text column and by view.
    bins : FeatureBins or None
        The bins of a table's columns.
    """

    character_table: CharacterTable
    vocabularies: list[list[list[str]]]
    bins: FeatureBins | None

    __getstate__ = get_field_values

    @cached_property
    def matchers(self) -> list[TokenMatcher]:
        return [TokenMatcher(views, self.character_table.character_map) for views in self.vocabularies]

    @property
    def feature_offsets(self) -> IndexArray:
        """The first feature of each text column, and then that of the bins."""
        return np.cumsum([0, *(matcher.feature_count for matcher in self.matchers)])

    @property
    def feature_count(self) -> int:
        return int(self.feature_offsets[-1]) + (0 if self.bins is None else len(self.bins.lower_edges))

    def replace_bins(self, bins: FeatureBins) -> TokenFeatures:
        """Return a copy with other bins, which shares the automata."""
        features = replace(self, bins=bins)
        features.matchers = self.matchers
        return features

    def compute_features(self, rows: RowParts) -> sparse.csr_matrix:
        """Return the binary matrix of shape (row_count, feature_count)."""
        blocks = [
            matcher.find_features(texts.tolist())
            for matcher, texts in zip(self.matchers, rows.text_columns, strict=True)
        ]
        if self.bins is not None:
            assert rows.matrix is not None
            blocks.append(
                self.bins.encode_one_hot(self.bins.find_bin_indices(rows.matrix)).astype(np.float32)
            )
        return sparse.hstack(blocks, format="csr") if len(blocks) > 1 else blocks[0]


def get_text_spaces(space: SpaceWithTexts) -> list[TextSpace | None]:
    """Return the space of each text column, or None if the column is frozen."""
    if isinstance(space, TextSpace):
        return [space]
    return [space.text_spaces.get(index) for index in space.text_indices]
