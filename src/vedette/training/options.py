"""What a user may say about training."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from vedette.errors import UsageError
from vedette.model.data import Model

CLUSTERING, CLASSIFYING = ("icln", "scln", "som"), ("mlp", "rbf")
NETWORKS = ("auto", *CLUSTERING, *CLASSIFYING)
MAX_NEURONS = 4096


@dataclass(frozen=True)
class Options:
    """The options of `vedette train`, under the same names. `settings` is `--set`, and `update` a loaded model.

    `replaces` is the model that a new one will overwrite. The traffic that its true verdicts cover is not learned.
    """

    network: str = "auto"
    neurons: int | None = None
    trainer: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    label_budget: int | None = None
    false_alarms: float | None = None
    incidents_per_day: float | None = None
    home: Sequence[str] | str = ()
    update: Model | None = None
    replaces: Model | None = None

    def __post_init__(self) -> None:
        if self.network not in NETWORKS:
            raise UsageError(f"--network {self.network!r} is not one of {', '.join(NETWORKS)}")
        if self.neurons is not None and not 1 <= self.neurons <= MAX_NEURONS:
            raise UsageError(f"--neurons must be from 1 to {MAX_NEURONS:,}, not {self.neurons}")
        if self.trainer and self.network not in ("mlp", "auto"):
            raise UsageError(f"--trainer is for --network mlp or auto, not {self.network}")
        if not 0 <= self.seed < 1 << 32:
            raise UsageError(f"--seed must be from 0 to 4,294,967,295, not {self.seed}")
        if self.label_budget is not None and self.label_budget < 0:
            raise UsageError(f"--label-budget cannot be {self.label_budget}; 0 hides every label")
        if self.false_alarms is not None and not 0 < self.false_alarms < 1:
            raise UsageError(f"--false-alarms is a fraction between 0 and 1, such as 0.01, not {self.false_alarms}")
        if self.incidents_per_day is not None and not 0 < self.incidents_per_day < float("inf"):
            raise UsageError(f"--incidents-per-day must be above 0, not {self.incidents_per_day}")
        if self.false_alarms and self.incidents_per_day:
            raise UsageError("give --false-alarms or --incidents-per-day, not both")
        if self.update and (self.network != "auto" or self.neurons or self.trainer or self.settings):
            raise UsageError("--update keeps the model's network: leave out --network, --neurons, --trainer and --set")
