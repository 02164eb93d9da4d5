"""The reader for format 1, which releases 0.1.0 to 0.3.0 wrote.

Format 1 stores an object under the module path and the attribute names that its class had at the time.
The tables below convert those to records of version 1 and never change: a later change to a class is an
upgrade in `registry`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple, cast

from bayesguard.persistence.packed_types import LayerType, PackedValue
from bayesguard.persistence.records import Record, is_record
from bayesguard.persistence.registry import find_record_type
from bayesguard.persistence.skops_archive import (
    SchemaNode,
    list_untrusted_types,
    load_archive,
    rewrite_schema,
)
from bayesguard.persistence.traversal import replace_components

RECORD_VERSION = 1


class ClassMapping(NamedTuple):
    """The record tag of a format-1 class, and the field name of each attribute that was renamed."""

    tag: str
    field_names: Mapping[str, str] = {}


CLASS_MAPPINGS = {
    "bayesguard.defences.abacra.ABACRAClassifier": ClassMapping(
        "abacra_classifier",
        {
            "chances_": "origin_probabilities_",
            "draws_": "reference_table_",
            "forecast_": "simulator_",
            "mixture_": "component_weights_",
            "observed_": "observed_attacks_",
            "origins_": "origin_rows_",
            "shares_": "class_weights_",
            "table_": "posterior_table_",
            "wins_": "success_matrix_",
        },
    ),
    "bayesguard.defences.acra.ACRAClassifier": ClassMapping(
        "acra_classifier", {"forecast_": "simulator_", "wins_": "success_matrix_"}
    ),
    "bayesguard.defences.networks.ara.ARAClassifier": ClassMapping("ara_classifier"),
    "bayesguard.defences.networks.bayesian.BayesianNetwork": ClassMapping("bayesian_network"),
    "bayesguard.defences.networks.objective.Objective": ClassMapping("objective"),
    "bayesguard.defences.posterior.Draws": ClassMapping(
        "reference_table",
        {
            "component": "component_indices",
            "edited": "edit_probabilities",
            "label": "class_indices",
            "origin": "origin_indices",
            "place": "summary_indices",
            "weight": "weights",
        },
    ),
    "bayesguard.defences.protected.ProtectedClassifier": ClassMapping(
        "protected_classifier", {"wins_": "success_matrix_"}
    ),
    "bayesguard.defences.summaries.ColumnSummary": ClassMapping(
        "column_summary", {"cells": "bins", "columns": "column_indices", "gaps": "nullable_mask"}
    ),
    "bayesguard.defences.summaries.LearnedSummary": ClassMapping(
        "learned_summary", {"edges": "bin_edges", "flagged": "flagged_mask"}
    ),
    "bayesguard.forecast.attacker.Attacker": ClassMapping("attacker"),
    "bayesguard.forecast.langevin.Langevin": ClassMapping("langevin"),
    "bayesguard.forecast.priors.Bootstrap": ClassMapping("bootstrap_prior", {"truth": "class_indices"}),
    "bayesguard.forecast.priors.Mixture": ClassMapping(
        "mixture_prior",
        {
            "cells": "bins",
            "chance": "bin_probabilities",
            "label": "component_class_indices",
            "values": "bin_values",
            "weight": "component_weights",
        },
    ),
    "bayesguard.forecast.simulation.Forecast": ClassMapping(
        "attack_simulator",
        {
            "goodness": "benign_log_ratios",
            "targets": "target_models",
            "usual": "typical_values",
            "wins": "success_matrix",
        },
    ),
    "bayesguard.io.modules.PackedModule": ClassMapping("packed_module"),
    "bayesguard.io.packing.PackedCall": ClassMapping("packed_call"),
    "bayesguard.models.additive.AdditiveModel": ClassMapping(
        "additive_model", {"cells_": "bins_", "table_": "bin_scores_"}
    ),
    "bayesguard.models.cells.Cells": ClassMapping(
        "feature_bins",
        {
            "columns": "column_indices",
            "high": "upper_edges",
            "low": "lower_edges",
            "ordered": "first_ordered_bins",
            "start": "bin_offsets",
        },
    ),
    "bayesguard.models.deployed.Deployed": ClassMapping("deployed"),
    "bayesguard.models.gp.GPClassifier": ClassMapping("gp_classifier"),
    "bayesguard.models.network.Network": ClassMapping(
        "network",
        {
            "activations": "activation_count",
            "columns": "column_names",
            "gives_probabilities": "outputs_probabilities",
            "is_random": "is_stochastic",
            "shape": "row_shape",
        },
    ),
    "bayesguard.threat.schema.Schema": ClassMapping(
        "schema",
        {
            "fields": "column_names",
            "groups": "one_hot_groups",
            "image": "image_shape",
            "levels": "dtype_categories",
            "none_columns": "none_column_indices",
        },
    ),
    "bayesguard.threat.space.Space": ClassMapping(
        "tabular_space",
        {
            "blankable": "is_nullable",
            "categorical": "is_categorical",
            "down": "max_decrease",
            "fixed": "fixed_cost",
            "float32": "is_float32",
            "integer": "is_integer",
            "lower": "min_value",
            "mutable": "is_mutable",
            "rate": "unit_cost",
            "switch": "switch_cost",
            "up": "max_increase",
            "upper": "max_value",
        },
    ),
    "bayesguard.threat.spec.Change": ClassMapping("change"),
    "bayesguard.threat.spec.Threat": ClassMapping("threat"),
    "bayesguard.threat.words.Words": ClassMapping("text_space"),
}
# The classes that a packed module names as strings. Their field names apply to buffers too.
LAYER_MAPPINGS: dict[LayerType, ClassMapping] = {
    "bayesguard.models.latent.Latent": ClassMapping("latent_function"),
    "bayesguard.models.latent.LatentGP": ClassMapping("latent_gp"),
    "bayesguard.models.particles.FixedMask": ClassMapping(
        "fixed_dropout_mask", {"whole_channels": "is_channelwise"}
    ),
    "bayesguard.models.particles.Particles": ClassMapping(
        "particle_ensemble", {"give_probabilities": "outputs_probabilities", "worth": "utility"}
    ),
}


def read_format1_archive(archive: bytes) -> object:
    """Load a skops archive that names classes by path, with a record for each object of a format-1 class.

    Parameters
    ----------
    archive : bytes
        The payload of a format-1 file, or a file that skops itself wrote. The latter may also name
        registered classes by their current paths.
    """
    archive = rewrite_schema(archive, _convert_object_node)
    current_paths = [path for path in list_untrusted_types(archive) if find_record_type(path)]
    return replace_components(load_archive(archive, current_paths), _convert_record)


def _convert_object_node(node: SchemaNode) -> SchemaNode:
    """Make the node of a format-1 object load as a record that has the old class path for its tag."""
    if node.get("__loader__") != "ObjectNode":
        return node
    class_path = f"{node['__module__']}.{node['__class__']}"
    if class_path not in CLASS_MAPPINGS:
        return node
    content = {
        "__record__": _create_node("JsonNode", "str", content=json.dumps(class_path)),
        "version": _create_node("JsonNode", "str", content=json.dumps(RECORD_VERSION)),
        "fields": node["content"],
    }
    key_types = _create_node("ListNode", "list", content=[_create_node("TypeNode", "str")] * len(content))
    # The node keeps its `__id__`, so an object with several parents remains one object.
    return node | _create_node("DictNode", "dict", content=content, key_types=key_types)


def _create_node(loader: str, builtin_name: str, **entries: object) -> SchemaNode:
    return {"__loader__": loader, "__module__": "builtins", "__class__": builtin_name, **entries}


def _convert_record(component: object) -> object:
    """Replace the old class path and attribute names in a record from `_convert_object_node`."""
    if not is_record(component) or component["__record__"] not in CLASS_MAPPINGS:
        return component
    tag, field_names = CLASS_MAPPINGS[component["__record__"]]
    fields = {field_names.get(name, name): value for name, value in component["fields"].items()}
    if tag == "packed_module":
        layers = cast(list[tuple[LayerType, PackedValue]], fields["layers"])
        fields["layers"] = [_convert_layer(layer_type, state) for layer_type, state in layers]
    return Record(__record__=tag, version=RECORD_VERSION, fields=fields)


def _convert_layer(layer_type: LayerType, state: PackedValue) -> tuple[LayerType, PackedValue]:
    if layer_type not in LAYER_MAPPINGS:
        return layer_type, state
    tag, field_names = LAYER_MAPPINGS[layer_type]
    return (tag, RECORD_VERSION), _rename_keys(state, field_names)


def _rename_keys(packed_dict: PackedValue, field_names: Mapping[str, str]) -> PackedValue:
    kind, items = packed_dict
    renamed_items = []
    for name, value in items:
        if name == "_buffers":
            value = _rename_keys(value, field_names)
        renamed_items.append((field_names.get(name, name), value))
    return kind, renamed_items
