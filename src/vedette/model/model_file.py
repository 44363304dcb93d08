"""A model as a file. A change to what is stored raises FORMAT_VERSION and adds a step to `migrations.py`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from vedette import container
from vedette.errors import VedetteError
from vedette.features.bins import Bins
from vedette.features.encoder import Encoder
from vedette.features.home import Home
from vedette.features.traffic import with_codes, with_names
from vedette.files import write_atomically
from vedette.incidents.feedback import Feedback
from vedette.model.channel_clusters import SCHEMA, ChannelClusters
from vedette.model.classifier import Classifier
from vedette.model.clusters import ARRAYS, Clusters, Label
from vedette.model.data import Budget, Learning, Model, Provenance, Recipe, SomMap, TableModel, Thresholds, TrafficModel
from vedette.model.migrations import MIGRATIONS
from vedette.model.triage import Triage
from vedette.networks.forward import Frozen

FORMAT_VERSION = 2
MAX_BYTES = 1 << 30


def save(model: Model, path: str | Path) -> None:
    """Write atomically, readable by the owner only: the model holds addresses."""
    facts = {name: asdict(getattr(model, name)) for name in ("provenance", "encoder", "budget", "thresholds")}
    facts |= {
        "trained": {str(cluster): label._asdict() for cluster, label in model.clusters.trained.items()},
        "given": {str(cluster): name for cluster, name in model.clusters.given.items()},
    }
    parts = {name: getattr(model, name) for name in model.FRAMES}
    if isinstance(model, TrafficModel):
        facts["traffic"] = {
            "home": asdict(model.home),
            "holdout_days": model.holdout_days,
            "rules": {incident: asdict(rule) for incident, rule in model.rules.items()},
            "settings": model.settings,
            "learning": asdict(model.learning),
            "baselines": list(model.baselines),
            "triage": model.triage.to_dict(),
            "channel_labels": {str(cluster): name for cluster, name in model.channel_clusters.given.items()},
        }
        parts["channel_clusters"] = model.channel_clusters.channels
        for detector, frames in model.baselines.items():
            parts |= container.nested(f"baselines.{detector}", frames)
        parts = {name: with_names(frame) for name, frame in parts.items()}
    parts |= {name: getattr(model.clusters, name) for name in ARRAYS}
    if model.classifier:
        facts["classifier"] = {"classes": model.classifier.classes, "settings": model.classifier.network.settings}
        if model.classifier.bins:
            facts["classifier"]["bins"] = asdict(model.classifier.bins)
        parts |= container.nested("classifier", model.classifier.network.arrays)
    content = container.pack("model", FORMAT_VERSION, facts | {"default_distance": model.default_distance}, parts)
    with write_atomically(path) as stream:
        stream.write(content)


def load(path: str | Path) -> Model:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise VedetteError(f"{path}: not a Vedette model: it is larger than any model can be")
        content = Path(path).read_bytes()
    except OSError as error:
        raise VedetteError(f"{path}: cannot read the model: {error.strerror}") from error
    version, facts, parts = container.unpack("model", FORMAT_VERSION, content, str(path))
    try:
        return _assemble(*container.migrate((facts, parts), version, FORMAT_VERSION, MIGRATIONS))
    except (LookupError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise VedetteError(f"{path}: the model is damaged: its parts do not fit together") from error


def _assemble(facts: dict[str, Any], parts: container.Parts) -> Model:
    encoder, provenance, classifier = Encoder(**facts["encoder"]), facts["provenance"], facts.get("classifier")
    clusters = Clusters(
        **{name: parts[name] for name in ARRAYS},
        trained={int(cluster): Label(**label) for cluster, label in facts["trained"].items()},
        given={int(cluster): name for cluster, name in facts["given"].items()},
    )
    if clusters.prototypes.shape != (len(clusters.names), encoder.starts[-1]):
        raise ValueError("the prototypes do not match the encoder")
    provenance |= {"recipe": Recipe(**provenance["recipe"]), "som": provenance["som"] and SomMap(**provenance["som"])}
    if classifier:
        network = Frozen(classifier["settings"], container.under("classifier", parts))
        bins = Bins(**classifier["bins"]) if "bins" in classifier else None
        if bins and bins.extend(clusters.prototypes).shape[1] != network.n_inputs:
            raise ValueError("the bins do not match the classifier")
        classifier = Classifier(network, classifier["classes"], bins)
    shared: dict[str, Any] = {
        "provenance": Provenance(**provenance),
        "encoder": encoder,
        "clusters": clusters,
        "classifier": classifier,
        "budget": Budget(**facts["budget"]),
        "default_distance": facts["default_distance"],
        "thresholds": Thresholds(**facts["thresholds"]),
    }
    if not (traffic := facts.get("traffic")):
        return TableModel(**shared, sample=parts["sample"], holdout=parts["holdout"])
    frames = {name: with_codes(part) for name, part in parts.items() if isinstance(part, pl.DataFrame)}
    return TrafficModel(
        **shared,
        sample=frames["sample"],
        holdout=frames["holdout"],
        channels=frames["channels"],
        home=Home(**traffic["home"]),
        holdout_days=traffic["holdout_days"],
        rules={incident: Feedback.from_dict(rule) for incident, rule in traffic["rules"].items()},
        settings=traffic["settings"],
        triage=Triage.from_dict(traffic["triage"]) if "triage" in traffic else Triage(),
        channel_clusters=ChannelClusters(
            frames.get("channel_clusters", ChannelClusters().channels).cast(SCHEMA),
            {int(cluster): name for cluster, name in traffic.get("channel_labels", {}).items()},
        ),
        learning=Learning(**traffic.get("learning", {})),
        baselines={name: container.under(f"baselines.{name}", frames) for name in traffic["baselines"]},
    )
