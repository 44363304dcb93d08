"""A person's decisions on stored incidents. They become rules, and every incident's status follows from those."""

import json
import logging
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from vedette.detector.facade import Detector, TrafficDetector
from vedette.errors import VedetteError
from vedette.file_stamp import stamp
from vedette.incidents import allow, findings
from vedette.incidents.allow import AllowList, Entry
from vedette.incidents.feedback import Feedback
from vedette.incidents.incident import Incident
from vedette.incidents.rule import Widening
from vedette.incidents.suppression import InForce, Outcome, Rules
from vedette.model.data import Model, TrafficModel
from vedette.store import samples, statuses
from vedette.store.filters import checked_status
from vedette.store.store import Store
from vedette.traffic.nearest_cluster import clusters_of, feature_types, numbering

# Of the incidents that a rule can reach; trying it on more would hold up a page.
PREVIEWED, _PREVIEWED_FINDINGS = 2000, 50_000
_RENUMBERED_AT_ONCE = 2000  # incidents
_RENUMBER_DELAY = 0.5  # seconds, so that the page after a split has the processor to itself
_PAGE_TIMEOUT = 0.1  # seconds that a page waits for another thread to settle the store
_RECORD = "rules in force"


@dataclass
class _Settled:
    """What the store's statuses and cluster numbers were last worked out from."""

    model: str = ""
    allow: str | None = None  # "" for none; None until someone says
    stamps: list[str] = field(default_factory=list)
    numbering: str = ""
    renumbering: bool = False  # it has begun, and is not done
    inherited: list[str] | None = None  # incidents to which Vedette 0.1 gave a status that no rule explains


class Preview(NamedTuple):
    incidents: int  # stored ones that some rules match
    is_all: bool  # or else there may be more


class Decision(NamedTuple):
    """All that a person has said on one incident itself."""

    feedback: Feedback | None = None
    entries: tuple[Entry, ...] = ()

    def rules(self, incident_id: str) -> Rules:
        return Rules({incident_id: self.feedback} if self.feedback else None, AllowList(self.entries))

    @classmethod
    def on(cls, incident: Incident, status: str, widening: Widening) -> "Decision":
        if checked_status(status) == "allowed":
            return cls(entries=tuple(allow.entries_for(incident, widening)))
        return cls() if status == "new" else cls(Feedback.of(incident, status == "true", widening))


class Rulebook:
    """A store, with the model and the allow-list that hold its rules. Others may be changing all three.

    The store remembers those two files, so either may be left out. A sensor says `only_these`: without an allow-list
    of its own, none is in force. A console is `impatient`: a thread gives a large store its new cluster numbers.
    """

    def __init__(
        self,
        store: Store,
        model: Path | None = None,
        allow: Path | None = None,
        *,
        only_these: bool = False,
        impatient: bool = False,
    ) -> None:
        self.store, self._given, self._only_these = store, (model, allow), only_these
        self._impatient, self._lock, self._numbering = impatient, threading.RLock(), threading.Lock()
        self._loading = threading.Lock()
        self._timer: threading.Timer | None = None
        self._loaded_model: tuple[str, Model] | None = None
        self._loaded: tuple[list[str], Model, Rules] | None = None
        self._warned: list[str] = []

    @property
    def model_path(self) -> Path:
        if not (path := self._given[0] or self._record().model):
            raise VedetteError(f"{self.store.folder} does not say which model it goes with; name the model")
        return Path(path)

    @property
    def allow_path(self) -> Path | None:
        remembered = None if self._given[1] or self._only_these else self._record().allow
        return Path(remembered) if remembered else self._given[1]

    def stamps(self) -> list[str]:
        """Changes whenever the rules in force may."""
        return [f"{path.absolute()} {stamp(path)}" for path in (self.model_path, self.allow_path) if path]

    def rules(self) -> Rules:
        return self._load()[2]

    def refresh(self, *, force: bool = False) -> None:
        """Settle the store if a file has changed. One that cannot be read leaves the statuses as they are."""
        with self._lock:
            record = self._record()
            if not self.store.path.exists() or not (self._given[0] or record.model):
                return
            unfinished = record.renumbering and not (self._timer and self._timer.is_alive())
            if (force or unfinished or self.stamps() != record.stamps) and self.stamps() != self._warned:
                self._or_warn(self.settle)

    def refresh_unless_busy(self) -> None:
        """For a reader, which would sooner show the statuses as they are than wait for thousands to change."""
        if self._lock.acquire(timeout=_PAGE_TIMEOUT):
            try:
                self.refresh()
            finally:
                self._lock.release()

    def settle(self, judged: Collection[str] = ()) -> dict[str, str]:
        """Give every incident the status that the rules give it, and return those that change."""
        with self._lock:
            stamps, model, rules = self._load()
            if not isinstance(model, TrafficModel) or not self.store.path.exists():
                return {}
            while (changes := self._review(stamps, rules, judged)) is None:
                stamps, model, rules = self._load()
            if self._record().numbering == numbering(model):
                self._amend(renumbering=False)
            elif self._impatient and self.store.count() > _RENUMBERED_AT_ONCE:
                self._amend(renumbering=True)
                self._timer = threading.Timer(_RENUMBER_DELAY, self._or_warn, [self.renumber])
                self._timer.daemon = True
                self._timer.start()
            else:
                self.renumber()
            return changes

    def renumber(self) -> None:
        """Give every incident the number of its nearest cluster in today's model, unless it has that."""
        with self._numbering:
            model, before = self._model()[1], self._record().numbering
            if not isinstance(model, TrafficModel) or not self.store.path.exists() or before == numbering(model):
                return
            moved = []
            for rows in samples.features_of(self.store, feature_types(model), exact=not before):
                rows = rows.select("_n", "_cluster", nearest=pl.Series(clusters_of(model, rows)))
                moved += rows.filter(pl.col("nearest") != pl.col("_cluster")).select("_n", "nearest").rows()
            with self.store.writing():
                statuses.set_clusters(self.store, moved)
                self._amend(numbering=numbering(model), renumbering=False)

    def matched(self) -> Counter[str]:
        """By a rule's id, how many stored incidents it settles."""
        if statuses.Review.last(self.store):
            self.refresh_unless_busy()
        else:
            self.refresh(force=True)
        return statuses.decided(self.store)

    def count(self, rules: Rules) -> int:
        """How many stored incidents these rules would settle, if there were no others."""
        return len(statuses.outcomes(self.store, rules, samples.within(self.store, map(samples.reach, rules.all))))

    def preview(self, *choices: Rules) -> list[Preview]:
        """The same for each choice, soon enough for a page."""
        every = [one for rules in choices for one in rules.all]
        numbers = samples.within(self.store, map(samples.reach, every), PREVIEWED + 1)
        tried = samples.most_that_fit(self.store, sorted(numbers)[-PREVIEWED:], _PREVIEWED_FINDINGS)
        frames = list(
            samples.findings_of(self.store, tried, sorted({name for one in choices for name in one.features}))
        )
        counts = (sum(len(rules.outcomes(frame)) for frame in frames) for rules in choices)
        return [Preview(count, len(tried) == len(numbers)) for count in counts]

    def deciding(self, incident: Incident) -> dict[str, list[InForce]]:
        """By id, the rules that give an incident its status."""
        rules = self.rules()
        outcome = rules.outcomes(findings.of_incidents([incident])).get(incident.id, Outcome("new", []))
        return {name: rules.by_id[name] for name in outcome.rules}

    def decision(self, incident_id: str) -> Decision:
        _, model, rules = self._load()
        entries = tuple(one.entry for one in rules.all if one.entry and one.incident == incident_id)
        return Decision(model.rules.get(incident_id) if isinstance(model, TrafficModel) else None, entries)

    def decide(self, incidents: Sequence[Incident], status: str, widening: Widening = Widening()) -> dict[str, str]:  # noqa: B008
        """Make a decision replace any earlier one on these incidents; "new" only takes those back.

        Returns the statuses that change. Every verdict of the command and the console is recorded through here.
        """
        self.store.require_writable()
        with self._lock:
            checked_status(status)
            entries = {
                one.id: Decision.on(one, status, widening).entries if status == "allowed" else () for one in incidents
            }
            if status == "allowed" and not self.allow_path:
                raise VedetteError("there is no allow-list; give one with --allow FILE")
            self.refresh()
            true = {"true": True, "false": False}.get(status)
            if true is not None or any(self.decision(one.id).feedback for one in incidents):
                with Detector.editing(self.model_path) as model:
                    if not isinstance(model, TrafficDetector):
                        raise VedetteError(
                            f"{self.model_path}: feedback is for a model of traffic, and this one is of a feature table"
                        )
                    model.feedback_on(incidents, true, widening)
            self._replace_entries(entries)
            return self.settle(entries)

    def put_back(self, decisions: Mapping[str, Decision]) -> None:
        """Make earlier decisions, which are by incident, stand again exactly as they were."""
        with self._lock:
            verdicts = {name: one.feedback for name, one in decisions.items()}
            if any(given != self.decision(name).feedback for name, given in verdicts.items()):
                self._edit_verdicts(verdicts)
            self._replace_entries({name: one.entries for name, one in decisions.items()})
            self.settle()

    def find(self, prefix: str) -> list[InForce]:
        """The rules whose id is `prefix`, or starts with it."""
        found = [one for one in self.rules().all if prefix and one.id.startswith(prefix.lower())]
        if not found:
            raise VedetteError(f"there is no rule {prefix[:100]!r}; `vedette rules` lists them")
        if len({one.id for one in found}) > 1:
            raise VedetteError(f"more than one rule's id starts with {prefix!r}; give more of it")
        return found

    def remove(self, rules: Sequence[InForce]) -> dict[str, str]:
        """Returns the statuses that change."""
        self.store.require_writable()
        with self._lock:
            self.refresh()
            if verdicts := dict.fromkeys(one.id for one in rules if not one.entry):
                self._edit_verdicts(verdicts)
            for entry in (one.entry for one in rules if one.entry):
                assert self.allow_path
                allow.remove(self.allow_path, entry)
            if self.store.path.exists():
                statuses.add_hits(self.store, Counter(), forget=frozenset(one.id for one in rules))
            return self.settle()

    def restore(self, rules: Sequence[InForce], verdict: Feedback | None) -> None:
        """Undo the removal of one id's rules: allow entries, or those of a `verdict`."""
        with self._lock:
            if verdict:
                if self.decision(rules[0].id) != Decision():
                    raise VedetteError(
                        f"incident {rules[0].id} has had another verdict since, so this step cannot be undone"
                    )
                self._edit_verdicts({rules[0].id: verdict})
            for entry in (one.entry for one in rules if one.entry):
                assert self.allow_path
                allow.append(self.allow_path, entry)
            self.settle()

    def _edit_verdicts(self, changes: dict[str, Feedback | None]) -> None:
        with Detector.editing(self.model_path) as model:
            assert isinstance(model, TrafficModel)
            model.rules = {name: given for name, given in (model.rules | changes).items() if given}

    def _replace_entries(self, entries: Mapping[str, tuple[Entry, ...]]) -> None:
        if path := self.allow_path:
            for entry in [entry for name in entries for entry in self.decision(name).entries]:
                allow.remove(path, entry)
            for entry in chain.from_iterable(entries.values()):
                allow.append(path, entry)

    def _review(self, stamps: list[str], rules: Rules, judged: Collection[str]) -> dict[str, str] | None:
        """Try the rules on the incidents that a change can reach. None if another process came first."""
        record, last = self._record(), statuses.Review.last(self.store)
        review = statuses.Review.now(self.store, rules, last)
        wide = [one.id for one in rules.all if one.wide]  # each covers its own incident
        numbers = review.outdated(self.store, last)
        numbers |= statuses.numbers_of(self.store, [*judged, *wide, *(record.inherited or ())])
        before, after = statuses.settled(self.store, numbers), statuses.outcomes(self.store, rules, numbers)
        if self.allow_path or self._only_these:
            record.allow = str(self.allow_path.absolute()) if self.allow_path else ""
        if record.inherited is None:
            record.inherited = [name for name in before if not self.store.get(name).incident.findings]
        inherited = [
            name
            for name in record.inherited
            if name in before and name not in after and name not in judged
            if before[name] != "allowed" or record.allow is None
        ]
        after = (
            dict.fromkeys(before, Outcome("new", [])) | after | {name: Outcome(before[name], []) for name in inherited}
        )
        with self.store.writing():
            if statuses.Review.last(self.store) != last:
                return None
            statuses.set_outcomes(self.store, after)
            review.save(self.store)
            self._amend(model=str(self.model_path.absolute()), allow=record.allow, stamps=stamps, inherited=inherited)
        return {name: new for name, (new, _) in after.items() if new != before.get(name, "new")}

    def _or_warn(self, work: Callable[[], object]) -> None:
        try:
            work()
        except VedetteError as error:
            self._warned = self.stamps()
            logging.getLogger("vedette").warning("%s. Statuses may be out of date.", str(error).rstrip("."))

    def _model(self) -> tuple[str, Model]:
        if not (loaded := self._loaded_model) or loaded[0] != self.stamps()[0]:
            self._loaded_model = loaded = self.stamps()[0], Detector.load(self.model_path)
        return loaded

    def _load(self) -> tuple[list[str], Model, Rules]:
        with self._loading:
            if not self._loaded or self._loaded[0] != self.stamps():
                stamps, (_, model), path = self.stamps(), self._model(), self.allow_path
                allowed = AllowList.load(path) if path and path.exists() else None  # its first entry makes the file
                self._loaded = stamps, model, Rules(model.rules if isinstance(model, TrafficModel) else None, allowed)
            return self._loaded

    def _amend(self, **changes: Any) -> None:
        with self.store.writing():
            self.store.set_value(_RECORD, json.dumps(asdict(self._record()) | changes))

    def _record(self) -> _Settled:
        return _Settled(**json.loads(self.store.get_value(_RECORD) or "{}"))


@contextmanager
def settling(folder: Path, model: Path, allow: Path | None) -> Iterator[None]:
    """Around a run that stores incidents, during which someone may change the rules."""
    with Store(folder) as store:
        book = Rulebook(store, model, allow, only_these=True)
        before = book.stamps()
        book.refresh()
        yield
        book.refresh(force=book.stamps() != before)
