"""`hunt`: findings in traffic for which there is no baseline, near misses included.

A first pass learns who is inside, how widely each destination is used, and how often names are seen. The second runs
the same pipeline as `detect`.
"""

import logging
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from vedette.account import Account
from vedette.detector.pipeline import Pipeline
from vedette.detector.spool import Spool, spooled
from vedette.detectors.channel_counts import ChannelCounts, summary
from vedette.detectors.device_views import DeviceViews
from vedette.errors import VedetteError
from vedette.features.extract import Extractor
from vedette.features.home import FIRST_ROWS, Home
from vedette.incidents.allow import AllowList
from vedette.incidents.incident import SEVERITIES, Incident
from vedette.model.data import Model, TrafficModel
from vedette.model.untrained import untrained_model
from vedette.names.threats import ThreatList
from vedette.sources.reading import Input, as_input
from vedette.sources.summarising import Summaries
from vedette.text import counted
from vedette.threads import ahead

NEAR_MISS = 0.6  # the least score that is shown
INFO = "info"
_MAX_HOSTS = 5  # with more, a finding is listed once, and not under each device
_MAX_EARLY_LOOKUPS = 3_000_000  # that wait for enough connections to tell which addresses are inside

_log = logging.getLogger("vedette")


@dataclass(frozen=True)
class Finding:
    host: str  # the inside device's address
    severity: str  # high, medium, low, or INFO for a near miss
    incident: Incident

    @property
    def shown_score(self) -> str:
        """Rounded down, so that a near miss never reads as 1."""
        return f"{math.floor(round(self.incident.score * 100, 6)) / 100:.2f}"


@dataclass(frozen=True)
class Hunt:
    findings: list[Finding]  # the strongest first
    traffic: Spool
    model: TrafficModel
    alone: bool  # there was no baseline
    failure: VedetteError | None  # why reading stopped early; the findings are of what came before

    def distinct(self) -> tuple[list[Finding], list[Finding]]:
        """The findings and the near misses, each once, though several devices may share it."""
        first: dict[str, Finding] = {}
        for finding in self.findings:
            first.setdefault(finding.incident.id, finding)
        near = [finding for finding in first.values() if finding.severity == INFO]
        return [finding for finding in first.values() if finding.severity != INFO], near

    def tally(self) -> str:
        """As "3 findings (1 high, 2 low) and 1 near miss."."""
        found, near = self.distinct()
        levels = ", ".join(f"{count:,} {name}" for name, count in Counter(one.severity for one in found).items())
        misses = f"{',' * (not found)} and {len(near):,} near miss{'es' * (len(near) != 1)}" * bool(near)
        return (f"{counted(len(found), 'finding')} ({levels})" if found else "No findings") + misses + "."


def hunt(source: Any, model: Model | None = None, *, threats: Iterable[str | Path] = ()) -> list[Finding]:
    """What `vedette hunt` finds, the strongest first. `source` is a path, a frame or the result of `read`."""
    with hunted(
        as_input(source), model, threats=ThreatList.load(files) if (files := list(threats)) else None
    ) as result:
        if result.failure:
            raise result.failure
        return result.findings


@contextmanager
def hunted(
    source: Input,
    model: Model | None = None,
    *,
    home: Home | None = None,
    allow: AllowList | None = None,
    threats: ThreatList | None = None,
) -> Iterator[Hunt]:
    """With a `model`, its baseline is used. The traffic can be read again until the block ends."""
    if source.kind != "connections":
        raise VedetteError(f"{source.name} is a feature table, and `hunt` is for captures and logs")
    if model and not model.on_traffic:
        raise model.mismatch(source.name, "judge")
    with spooled() as spool:
        alone = model is None
        if isinstance(model, TrafficModel):
            batches = ahead(spool.fill(source.traffic(partial=True, community_id=False)))
        else:
            model, batches = from_itself(source, spool, home, partial=True), ahead(spool)
        if why := DeviceViews.off_because(model):
            _log.warning("With this model the behaviours are off: %s. Leave it out to hunt for them.", why)
        model, settings = copy(model), model.settings.get(DeviceViews.name, {})
        model.settings = model.settings | {DeviceViews.name: settings | {"min_score": NEAR_MISS}}
        model.threats = threats or model.threats
        pipeline = Pipeline(model, allow)
        incidents = [incident for step in pipeline.run_batches(batches, source.name) for incident in step.closed]
        source.account.counts.update(pipeline.account.counts)
        source.account.notes += pipeline.account.notes
        yield Hunt(_ranked(incidents), spool, model, alone, spool.failure)


def from_itself(source: Input, spool: Spool, home: Home | None, *, partial: bool = False) -> TrafficModel:
    """Read the source into the spool, and make a model whose baseline is that traffic's own."""
    made, first = deque[pl.DataFrame](), list[pl.DataFrame]()
    traffic = source.traffic(partial=partial, community_id=False, summaries=Summaries(summary, made.append))
    batches, lookups = ahead(spool.fill(traffic)), 0
    for rows, asked in batches:
        first += [rows.filter(~pl.col("partial")) if "partial" in rows else rows] if len(rows) else []
        lookups += 0 if asked is None else len(asked)
        if sum(map(len, first)) >= (1 if home else FIRST_ROWS) or lookups > _MAX_EARLY_LOOKUPS:
            break
    counts = ChannelCounts(home or Home.guess(first), {}, source.account)
    first.clear()
    for _ in chain(batches, [None]):
        while made:
            counts.add(made.popleft())
    if spool.failure:  # files may have been summarised beyond where the stream broke off
        counts = ChannelCounts(counts.home, {}, Account())
        counts.add_traffic(spool)
    example = next(rows.head(1).drop("label") for rows, _ in spool if len(rows))
    model = untrained_model(Extractor(home, Account()).add(example), counts.home, source.format)
    model.baselines[DeviceViews.name] = counts.baseline()
    model.settings[DeviceViews.name] = {"hunting": True}
    return model


def _ranked(incidents: list[Incident]) -> list[Finding]:
    findings = []
    for incident in incidents:
        hosts, count = incident.inside
        if incident.domains and not incident.is_inbound:  # a resolver or a proxy only passes its client's traffic on
            hosts = [host for host in hosts if host not in incident.targets] or hosts
        severity = INFO if incident.score < 1 and incident.verdict != "unusual" else SEVERITIES[incident.severity]
        findings += [Finding(host, severity, incident) for host in hosts[: count if count <= _MAX_HOSTS else 1]]
    order = [*SEVERITIES.values(), INFO]
    return sorted(findings, key=lambda each: (order.index(each.severity), -each.incident.score, each.incident.start))
