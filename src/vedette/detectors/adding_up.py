"""A device's findings of different tactics add up, and of several findings for one row, one stands."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.detectors.behaviours import BEHAVIOURS
from vedette.features.selection import Selection, in_order
from vedette.features.summaries import Shed, Totals
from vedette.incidents.incident import HIGH, LOW
from vedette.kernels.jit import kernel

_TACTICS = sorted({behaviour.tactic for behaviour in BEHAVIOURS})
_RANKS = {behaviour.name: rank for rank, behaviour in enumerate(BEHAVIOURS)}
_NONE = -1  # the tactic of a finding that adds nothing: a flood's says little about any one source
_TACTIC_OF = {one.name: _NONE if one.usual_by == "destination" else _TACTICS.index(one.tactic) for one in BEHAVIOURS}


@dataclass(frozen=True)
class ViewSettings:
    near_miss: float = 0.6  # the least score that adds to a device's other findings
    support: float = 0.3  # of each other tactic's best score, up to 1, is added
    single_probe: float = 10  # connections per minute to one port; more may be the start of a flood
    high: float = 2  # the score of a high severity; two incidents of different tactics on one device are high too


class AddingUp:
    """Stateful: it keeps each device's best score of each tactic."""

    def __init__(self, settings: ViewSettings, shed: Shed) -> None:
        self.settings, self.tactics = settings, Totals(shed, maxima=_TACTICS)

    def __call__(self, parts: list[Selection]) -> pl.DataFrame:
        """Each part has one behaviour's findings. Gives at most one for each `turn`, in their order."""
        parts = sorted(filter(len, parts), key=lambda part: _RANKS[part["behaviour"][0]])
        if not parts:
            return pl.DataFrame()

        def joined(name: str) -> np.ndarray:
            return np.concatenate([part[name].to_physical().to_numpy() for part in parts])

        turns, settings = joined("turn"), self.settings
        order = np.argsort(turns, kind="stable")
        turns, scores, severities = turns.take(order), joined("score").take(order), joined("severity").take(order)
        tactics = np.array([_TACTIC_OF[part["behaviour"][0]] for part in parts], np.int8)
        tactics = np.repeat(tactics, list(map(len, parts))).take(order)
        counts = (scores >= settings.near_miss) & (severities != LOW) & (tactics != _NONE)
        best = dict.fromkeys(_TACTICS, np.empty(0))
        if len(counted := order[counts]):
            rows = pl.DataFrame({name: joined(name).take(counted) for name in ("ts", "clock", "rarity", "device_key")})
            own, kinds = scores[counts], tactics[counts]
            given = {name: own * is_own if (is_own := kinds == at).any() else 0 for at, name in enumerate(_TACTICS)}
            best = self.tactics.add(rows.with_columns_seq(partial=False), rows["device_key"], **given)
        totals, chosen = tuple(best[name] for name in _TACTICS), np.empty(len(order), np.int64)
        limits = float(settings.support), np.float32(settings.high)
        chosen = chosen[: _settle(turns, tactics, counts, totals, *limits, scores, severities, chosen)]
        found = _gathered(parts, order.take(chosen))
        return found.with_columns_seq(score=scores.take(chosen), severity=severities.take(chosen))


@kernel(_nrt=False)
def _settle(
    turns: np.ndarray, tactics: np.ndarray, counts: np.ndarray, best: tuple[np.ndarray, ...],
    support: float, high: float, scores: np.ndarray, severities: np.ndarray, chosen: np.ndarray,
) -> int:  # fmt: skip
    """Raise the scores and severities, choose each turn's finding, and count those."""
    counted = count = 0
    for at in range(len(turns)):
        if counts[at]:
            others = strongest = 0.0
            for tactic in range(len(best)):
                other = min(best[tactic][counted], 1.0) * (tactic != tactics[at])
                others, strongest = others + other, max(strongest, other)
            if scores[at] >= 1 and strongest == 1:
                severities[at] = HIGH
            scores[at], counted = scores[at] + support * others, counted + 1
        if scores[at] >= high and severities[at] != LOW:
            severities[at] = HIGH
        # The first behaviour that makes an incident names the row; failing that, the strongest.
        if not at or turns[at] != turns[at - 1]:
            chosen[count], count = at, count + 1
        elif min(scores[at], 1) > scores[chosen[count - 1]]:
            chosen[count - 1] = at
    return count


def _gathered(parts: list[Selection], places: np.ndarray) -> pl.DataFrame:
    """The rows at these places of the parts laid end to end. Each part's places rise."""
    frames, start = [], 0
    for part in parts:
        if len(own := places[(places >= start) & (places < start + len(part))]):
            frames.append(part.collect(own - start))
        start += len(part)
    return in_order(frames, "turn")
