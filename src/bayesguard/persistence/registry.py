"""The classes of this package that a model file may contain. The registry is the allow-list for them.

A file stores a tag and a version, so a class can be moved or renamed freely. To save a new class, add a
`RecordType`. To change the saved fields of a class, append a function to the `upgrades` of its entry, which
raises its version. In both cases, add the fields to tests/fixtures/record_fields.json. Never change a tag.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

from bayesguard.data.schema import Schema
from bayesguard.defences.abacra.classifier import ABACRAClassifier
from bayesguard.defences.abacra.reference_table import ReferenceTable
from bayesguard.defences.abacra.summaries import ColumnSummary, LearnedSummary
from bayesguard.defences.acra import ACRAClassifier
from bayesguard.defences.protected import ProtectedClassifier
from bayesguard.models.additive import AdditiveModel
from bayesguard.models.deployed import Deployed
from bayesguard.models.monotone_text import MonotoneTextModel, NormalisedLinearModel
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.representations.character_table import CharacterTable
from bayesguard.models.representations.token_features import TokenFeatures
from bayesguard.models.text_columns import MissingTextFiller
from bayesguard.persistence.packed_types import PackedCall, PackedModule
from bayesguard.simulation.attacker import Attacker
from bayesguard.simulation.priors import BootstrapPrior, MixturePrior
from bayesguard.simulation.simulator import AttackSimulator
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.spec import Change, Threat
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.text.space import TextSpace

Fields = dict[str, object]


@dataclass(frozen=True)
class RecordType:
    """How the instances of one class are saved.

    Parameters
    ----------
    tag : str
        The name in files.
    python_class : type
        The exact class; a subclass does not match.
    upgrades : tuple of callable, default=()
        The first converts fields of version 1 to version 2, the second those of version 2 to 3, and so on.
        A nested object is still a record at that point.
    """

    tag: str
    python_class: type
    upgrades: tuple[Callable[[Fields], Fields], ...] = ()

    @property
    def version(self) -> int:
        """The version that is written."""
        return len(self.upgrades) + 1

    def upgrade_fields(self, fields: Fields, version: object) -> Fields:
        """Convert `fields` from `version` to the current version, or raise ValueError if it is unknown."""
        if not isinstance(version, int) or not 1 <= version <= self.version:
            raise ValueError(
                f"its {self.tag!r} record has version {version!r}, so it needs a newer bayesguard"
            )
        for upgrade in self.upgrades[version - 1 :]:
            fields = upgrade(fields)
        return fields


def _add_text_settings(fields: Fields) -> Fields:
    return fields | {"text_edits": None, "synonyms": None}


def iterate_record_types() -> Iterator[RecordType]:
    """Yield the registry. The entries that need PyTorch come last, so a search that ends earlier imports none."""
    yield RecordType("abacra_classifier", ABACRAClassifier)
    yield RecordType("acra_classifier", ACRAClassifier)
    yield RecordType("additive_model", AdditiveModel)
    yield RecordType("attack_simulator", AttackSimulator)
    yield RecordType("attacker", Attacker)
    yield RecordType("bootstrap_prior", BootstrapPrior)
    yield RecordType("change", Change)
    yield RecordType("character_table", CharacterTable)
    yield RecordType("column_summary", ColumnSummary)
    yield RecordType("deployed", Deployed)
    yield RecordType("feature_bins", FeatureBins)
    yield RecordType("learned_summary", LearnedSummary)
    yield RecordType("missing_text_filler", MissingTextFiller)
    yield RecordType("mixed_space", MixedSpace)
    yield RecordType("mixture_prior", MixturePrior)
    yield RecordType("monotone_text_model", MonotoneTextModel)
    yield RecordType("normalised_linear_model", NormalisedLinearModel)
    yield RecordType("packed_call", PackedCall)
    yield RecordType("packed_module", PackedModule)
    yield RecordType("protected_classifier", ProtectedClassifier)
    yield RecordType("reference_table", ReferenceTable)
    yield RecordType("schema", Schema)
    yield RecordType("tabular_space", TabularSpace)
    yield RecordType("text_space", TextSpace)
    yield RecordType("threat", Threat, upgrades=(_add_text_settings,))
    yield RecordType("token_features", TokenFeatures)
    if not find_spec("torch"):
        return

    from bayesguard.defences.neural.ara import ARAClassifier
    from bayesguard.defences.neural.bayesian import BayesianNetwork
    from bayesguard.defences.neural.objective import Objective
    from bayesguard.models.neural.gp import GPClassifier
    from bayesguard.models.neural.latent import LatentFunction, LatentGP
    from bayesguard.models.neural.network import Network
    from bayesguard.models.neural.particles import FixedDropoutMask, ParticleEnsemble
    from bayesguard.simulation.langevin import Langevin

    yield RecordType("ara_classifier", ARAClassifier)
    yield RecordType("bayesian_network", BayesianNetwork)
    yield RecordType("fixed_dropout_mask", FixedDropoutMask)
    yield RecordType("gp_classifier", GPClassifier)
    yield RecordType("langevin", Langevin)
    yield RecordType("latent_function", LatentFunction)
    yield RecordType("latent_gp", LatentGP)
    yield RecordType("network", Network)
    yield RecordType("objective", Objective)
    yield RecordType("particle_ensemble", ParticleEnsemble)


def get_record_type(tag: object) -> RecordType:
    """Return the entry for `tag`, or raise ValueError if there is none."""
    for record_type in iterate_record_types():
        if record_type.tag == tag:
            return record_type
    requirement = "a newer bayesguard" if find_spec("torch") else "PyTorch: pip install 'bayesguard[torch]'"
    raise ValueError(f"it holds a record of unknown type {tag!r}, so it needs {requirement}")


def find_record_type(class_path: str) -> RecordType | None:
    """Return the entry of the class that is currently defined at `class_path`, or None."""
    if class_path.startswith("bayesguard."):
        for record_type in iterate_record_types():
            if get_class_path(record_type.python_class) == class_path:
                return record_type
    return None


def get_class_path(python_class: type) -> str:
    return f"{python_class.__module__}.{python_class.__qualname__}"
