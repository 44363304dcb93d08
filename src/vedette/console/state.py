"""What the console works on: a model's file, a store and an allow-list, which others may be changing too."""

import hashlib
import logging
import threading
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vedette.console.background import Background
from vedette.console.cluster_map import ClusterMap, Layout
from vedette.console.inventory import Inventory
from vedette.console.sensor_state import is_watching
from vedette.console.traffic import StoredTraffic
from vedette.console.undo import History
from vedette.detector.facade import Detector
from vedette.file_stamp import stamp
from vedette.incidents.allow import AllowList
from vedette.names.owners import Owners
from vedette.scoring.summaries import Survey
from vedette.sensor.feedback import Rulebook
from vedette.store.enrichment import enriched_records
from vedette.store.store import Store, StoredIncident

_REFRESH_SECONDS = 15  # pages are refreshed this often regardless, as a sensor that dies writes nothing


def training_id(model: Detector) -> str:
    """Identifies one training run. Labels, splits and feedback leave it as it is."""
    return hashlib.sha256(repr((model.provenance, model.encoder, vars(model).get("home"))).encode()).hexdigest()[:16]


def same_clusters(one: Detector, other: Detector) -> bool:
    """Whether two models differ in labels and feedback at most."""
    return (
        training_id(one) == training_id(other)
        and np.array_equal(one.clusters.owners, other.clusters.owners)
        and np.array_equal(one.clusters.prototypes, other.clusters.prototypes)
    )


@dataclass
class Geometry:
    """What takes time to derive from the clusters, and what no label changes. Each part waits until a page needs it."""

    model: Detector
    cluster_map: ClusterMap

    @cached_property
    def survey(self) -> Survey:
        return self.model.summariser.survey()

    @cached_property
    def layout(self) -> Layout:
        return self.cluster_map.lay_out(self.model.clusters, self.survey)


class View:
    """One version of the model, and what the pages derive from it. What still holds is taken from the last one."""

    def __init__(self, model: Detector, last: "View | None") -> None:
        self.model, self.training_id = model, training_id(model)
        self.has_clusters = not model.sample.is_empty()  # which `--learn` with no model gives after a week
        self._geometry: Geometry
        if not last or last.training_id != self.training_id:
            self._geometry = Geometry(model, ClusterMap(model.clusters))
        elif same_clusters(model, last.model):
            self._geometry = last._geometry
        else:
            self._geometry = Geometry(model, last._geometry.cluster_map)

    @property
    def layout(self) -> Layout:
        return self._geometry.layout

    @cached_property
    def summaries(self) -> dict[int, dict[str, Any]]:
        return {summary["id"]: summary for summary in self.model.describe(self._geometry.survey)}

    @cached_property
    def every_summary(self) -> dict[int, dict[str, Any]]:
        """Also the clusters of channels, which are labelled like the others but are not on the map."""
        return self.summaries | {summary["id"]: summary for summary in self.model.describe_channels()}

    @cached_property
    def unlabelled(self) -> int:
        clusters = self.model.clusters
        of_channels = self.model.cluster_ids - clusters.trained.keys() - self.model.given.keys()
        asked = clusters.trained if self.has_clusters else ()
        return sum(clusters.label(cluster).origin == "baseline" for cluster in asked) + len(of_channels)


class ConsoleState:
    """Checks all three files when created, so that a bad one is reported at start-up."""

    def __init__(self, model: Path, store: Store, allow: Path | None = None, owners: Owners | None = None) -> None:
        self.model_path, self.store, self.allow_path, self.owners = model, store, allow, owners
        self.history, self.rulebook = History(), Rulebook(store, model, allow, impatient=True)
        self._lock = threading.Lock()
        self._stamp = ""
        self._view: View | None = None
        store.revision()
        if allow and not allow.exists():
            logging.getLogger("vedette").warning("%s does not exist yet; the first entry will make it.", allow)
        if allow and allow.exists():
            AllowList.load(allow)
        self.rulebook.refresh()
        self.background = Background()
        self.traffic, self.inventory = StoredTraffic(store), Inventory(store)
        _ = self.inventory.roles(self.view().model).map
        _ = self.view().has_clusters and self.view().layout, self.view().summaries
        _ = self.enriched(store.incidents(limit=1))  # for a quick first page

    def view(self) -> View:
        """The view of the model that is on disk now."""
        with self._lock:
            current = stamp(self.model_path)
            if self._view is None or current != self._stamp:
                self._view, self._stamp = View(Detector.load(self.model_path), self._view), current
            return self._view

    def enriched(self, records: list[StoredIncident]) -> list[StoredIncident]:
        """An incident is ongoing only while a sensor runs that may add to it."""
        is_watched = any(record.open for record in records) and is_watching(self.store.health())
        return [one._replace(open=one.open and is_watched) for one in enriched_records(records, self.owners)]

    def revision(self) -> str:
        """Changes whenever a page might."""
        revisions = self.store.revision(), self.traffic.revision(), self.background.revision
        return str(hash((stamp(self.model_path), revisions, time.time() // _REFRESH_SECONDS)))
