"""What the behaviours among an incident's rows make of it: its verdict, severity, reasons, techniques and start."""

from collections.abc import Callable

import numpy as np
import polars as pl

from vedette.connections import places_of
from vedette.incidents.evidence import of_each
from vedette.incidents.incident import HIGH, LOW, UNUSUAL, Incident, Kind, Reason
from vedette.incidents.picks import Picks

WIDESPREAD = 5  # sources; with more, what the latest evidence says of the destination overrules the first

_OF_BEHAVIOUR = pl.col("behaviour").is_not_null()
# Of equal scores the latest, which has the most evidence.
_BEST = pl.int_range(pl.len()) == pl.len() - 1 - pl.col("behaviour_score").reverse().arg_max()


def unexplained(rows: pl.DataFrame) -> pl.Expr:
    return ~_OF_BEHAVIOUR if "behaviour" in rows else pl.lit(True)


def needed(rows: pl.DataFrame) -> list[np.ndarray]:
    """The places of the rows that `describe` reads."""
    if "behaviour" not in rows:
        return []
    group, behaviour, severity, opens = rows["group", "behaviour", "severity", "opens"]
    first = Picks(group, behaviour, severity, opens).first
    scores = rows.select(pl.when(_OF_BEHAVIOUR).then("behaviour_score"), pl.when(~_OF_BEHAVIOUR).then("score"))
    picks = Picks(group, behaviour)
    best = [picks.highest(scores["behaviour_score"], latest=True), picks.highest(scores["score"])]
    return [first[places_of(opens[first])], Picks(group, severity.is_null()).last(), *best]


def describe(
    incidents: dict[int, Incident],
    rows: pl.DataFrame,
    kinds: dict[str, Kind],
    signs: dict[str, str],
    explain: Callable[[pl.DataFrame], list[list[Reason]]],
) -> None:
    """Complete the incidents, which are by `group`. One that only novelty found is named after its first reason."""
    found = _by_behaviour(incidents, rows, kinds, signs, explain) if "behaviour" in rows else set()
    for group, incident in incidents.items():
        reason = incident.reasons[0] if incident.reasons else Reason("", "")
        exceeds = "at most" in reason.usual or "none" in reason.usual
        if group not in found and exceeds and (kind := kinds.get(signs.get(reason.feature, ""))):
            incident.verdict = kind.verdict if incident.verdict == UNUSUAL else incident.verdict
            incident.techniques = list(kind.techniques)
            reason.observed = f"{kind.title}: {reason.observed}"


def _by_behaviour(
    incidents: dict[int, Incident],
    rows: pl.DataFrame,
    kinds: dict[str, Kind],
    signs: dict[str, str],
    explain: Callable[[pl.DataFrame], list[list[Reason]]],
) -> set[int]:
    opens, rank = pl.col("opens").fill_null(False), {name: place for place, name in enumerate(kinds)}
    best = rows.filter(pl.col("behaviour").is_in(list(kinds))).filter(_BEST.over("group", "behaviour"))
    standing = opens.cast(pl.Int8) + (pl.col("behaviour_score") >= 1)  # near misses are named only for want of more
    best = best.filter(standing == standing.max().over("group"))
    best = best.sort("group", pl.col("behaviour").replace_strict(rank, return_dtype=pl.Int32))
    said: dict[int, list[tuple[Kind, Reason]]] = {}
    for group, name, (reason, *_) in zip(
        best["group"], best["behaviour"], explain(best) if len(best) else [], strict=True
    ):
        said.setdefault(group, []).append((kinds[name], reason))
    leading = best.filter(pl.col("group").is_first_distinct())
    for group, numbers in zip(leading["group"], of_each(leading), strict=True):
        incidents[group].evidence = numbers
    facts = rows.group_by("group").agg(
        severity=pl.col("severity").filter(opens).min(),
        latest=pl.col("severity").drop_nulls().last(),
        loudest=pl.col("score").filter(~_OF_BEHAVIOUR).max().fill_null(0),
        since=pl.when(opens.first() & ~((pl.first("direction") == "inbound") & pl.first("routine"))).then(
            pl.first("since")
        ),
    )
    for group, severity, latest, loudest, since in facts.filter(pl.col("group").is_in(list(said))).iter_rows():
        incident, (kind, _) = incidents[group], said[group][0]
        # Novelty may have found another attack in rows that no behaviour claims. It must not be hidden.
        named = {each.verdict for each, _ in said[group]} | {None}
        others = [each for each in incident.reasons[1:] if signs.get(each.feature) not in named and loudest >= 1]
        incident.reasons = [*(reason for _, reason in said[group]), *others[:1]]
        incident.techniques = list(dict.fromkeys(each for kind, _ in said[group] for each in kind.techniques))
        if incident.verdict == UNUSUAL:  # or else it has a label's name, and is high
            incident.verdict = kind.verdict
            if latest == LOW and (incident.source_count > WIDESPREAD or severity in (LOW, None)):
                incident.severity = LOW
            elif severity:
                incident.severity = HIGH if loudest >= 2 or incident.connections >= 1000 else severity
        if since is not None and incident.start is not None:  # the evidence began before it was enough
            incident.start = min(incident.start, since)
    return set(said)
