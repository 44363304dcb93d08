"""An incident's cluster number, which is worked out from its features for whichever model is in use."""

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from vedette.incidents.incident import Incident
from vedette.model.data import Model


def numbering(model: Model) -> str:
    """Text that changes whenever an incident's nearest cluster may."""
    clusters = model.clusters
    return hashlib.sha256(clusters.prototypes.tobytes() + clusters.owners.tobytes()).hexdigest()[:16]


def nearest_clusters(model: Model, incidents: Sequence[Incident]) -> list[int]:
    if not incidents:
        return []
    known = [one.features for one in incidents]
    columns = {name: [one.get(name) for one in known] for name in feature_types(model)}
    return clusters_of(model, pl.DataFrame(columns, feature_types(model), strict=False))


def feature_types(model: Model) -> dict[str, type[pl.DataType]]:
    return {**dict.fromkeys(model.encoder.numbers, pl.Float64), **dict.fromkeys(model.encoder.vocabulary, pl.String)}


def clusters_of(model: Model, features: pl.DataFrame) -> list[int]:
    """From a frame of `feature_types`. A lacking number is 0."""
    rows = features.select(
        *(features[name].fill_null(0) for name in model.encoder.numbers),
        *(features[name].cast(model.sample.schema[name], strict=False) for name in model.encoder.vocabulary),
    )
    clusters, vectors = model.clusters, model.encoder.transform(rows)
    prototypes, _ = clusters.nearest(vectors, np.ones(len(clusters.owners), np.bool_))
    return clusters.owners[prototypes].tolist()
