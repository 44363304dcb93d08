"""A person's decisions on stored incidents. They become rules, and every incident's status follows from those."""

import json
import logging
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from vedette.detector.facade import Detector
from vedette.errors import UsageError, VedetteError
from vedette.file_stamp import stamp
from vedette.incidents import allow, findings
from vedette.incidents.allow import AllowList, Entry
from vedette.incidents.feedback import Feedback
from vedette.incidents.incident import Incident
from vedette.incidents.rule import Widening
from vedette.incidents.suppression import InForce, Outcome, Rules
from vedette.model.data import Model, TrafficModel
from vedette.store import statuses
from vedette.store.store import STATUSES, Store
from vedette.traffic.nearest_cluster import nearest_clusters, numbering

PREVIEWED = 1000  # incidents; trying a rule on all of a large store would hold up a page
_RECORD = "rules in force"


@dataclass
class _Settled:
    """What the store's statuses and cluster numbers were last worked out from."""

    model: str = ""
    allow: str | None = None  # "" for none; None until someone says
    stamps: list[str] = field(default_factory=list)
    numbering: str = ""
    inherited: list[str] | None = None  # incidents to which Vedette 0.1 gave a status that no rule explains


class Decision(NamedTuple):
    """All that a person has said on one incident itself."""

    feedback: Feedback | None = None
    entries: tuple[Entry, ...] = ()

    def rules(self, incident_id: str) -> Rules:
        return Rules({incident_id: self.feedback} if self.feedback else None, AllowList(self.entries))

    @classmethod
    def on(cls, incident: Incident, status: str, widening: Widening) -> "Decision":
        if status not in STATUSES:
            raise UsageError(f"{status[:100]!r} is not a status; choose from {', '.join(STATUSES)}")
        if status == "allowed":
            return cls(entries=tuple(allow.entries_for(incident, widening)))
        return cls() if status == "new" else cls(Feedback.of(incident, status == "true", widening))


class Rulebook:
    """A store, with the model and the allow-list that hold its rules. Others may be changing all three.

    The store remembers those two files, so either may be left out. A sensor says `only_these`: without an allow-list
    of its own, none is in force.
    """

    def __init__(
        self, store: Store, model: Path | None = None, allow: Path | None = None, *, only_these: bool = False
    ) -> None:
        self.store, self._given, self._only_these = store, (model, allow), only_these
        self._samples, self._lock = statuses.Samples(store), threading.RLock()
        self._latest = statuses.Samples(store, PREVIEWED)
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
            if (force or self.stamps() != record.stamps) and self.stamps() != self._warned:
                try:
                    self.settle()
                except VedetteError as error:
                    self._warned = self.stamps()
                    logging.getLogger("vedette").warning("%s. Statuses may be out of date.", str(error).rstrip("."))

    def settle(self, judged: Collection[str] = ()) -> dict[str, str]:
        """Give every incident the status that the rules give it, and return those that change."""
        with self._lock:
            (stamps, model, rules), record = self._load(), self._record()
            if not isinstance(model, TrafficModel) or not self.store.path.exists():
                return {}
            before = statuses.settled(self.store)  # first, so that what a sensor adds meanwhile is left alone
            outcomes = rules.outcomes(self._samples.frame()) if rules.all else {}
            after = {name: outcome.status for name, outcome in outcomes.items()}
            if self.allow_path or self._only_these:
                record.allow = str(self.allow_path.absolute()) if self.allow_path else ""
            if record.inherited is None:
                record.inherited = [name for name in before if not self.store.get(name).incident.findings]
            record.inherited = [
                name
                for name in record.inherited
                if name in before and name not in after and name not in judged
                if before[name] != "allowed" or record.allow is None
            ]
            after |= {name: before[name] for name in record.inherited}
            changes = {name: new for name in before | after if (new := after.get(name, "new")) != before.get(name)}
            clusters: dict[str, int] = {}
            for page in statuses.pages(self.store) if record.numbering != numbering(model) else ():
                page = [one for one in page if one.strongest or record.numbering]
                clusters |= zip((one.id for one in page), nearest_clusters(model, page), strict=True)
            record.model, record.stamps, record.numbering = str(self.model_path.absolute()), stamps, numbering(model)
            with self.store.writing():
                statuses.set_statuses(self.store, changes)
                statuses.set_clusters(self.store, clusters)
                self.store.set_value(_RECORD, json.dumps(asdict(record)))
            return changes

    def matched(self, rules: Rules) -> Counter[str]:
        """By id, how many stored incidents these rules would settle, if there were no others."""
        return Counter(name for outcome in rules.outcomes(self._samples.frame()).values() for name in outcome.rules)

    def count(self, rules: Rules) -> int:
        """The same, for all of them together."""
        return len(rules.outcomes(self._samples.frame()))

    def preview(self, rules: Rules) -> int:
        """The same, among the last PREVIEWED stored."""
        return len(rules.outcomes(self._latest.frame()))

    def deciding(self, incident: Incident) -> list[InForce]:
        """The rules that give an incident its status."""
        rules = self.rules()
        outcome = rules.outcomes(findings.of_incidents([incident])).get(incident.id, Outcome("new", []))
        return [one for one in rules.all if one.id in outcome.rules]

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
            entries = {one.id: Decision.on(one, status, widening).entries for one in incidents}
            if status == "allowed" and not self.allow_path:
                raise VedetteError("there is no allow-list; give one with --allow FILE")
            self.refresh()
            true = {"true": True, "false": False}.get(status)
            if true is not None or any(self.decision(one.id).feedback for one in incidents):
                with Detector.editing(self.model_path) as model:
                    if not model.on_traffic:
                        raise VedetteError(
                            f"{self.model_path}: feedback is for a model of traffic, and this one is of a feature table"
                        )
                    for incident in incidents:
                        model.feedback(incident, true, **widening._asdict())
            for name, new in entries.items():
                self._replace_entries(name, new)
            return self.settle(entries)

    def put_back(self, incident_id: str, decision: Decision) -> None:
        """Make an earlier `decision` stand again, exactly as it was."""
        with self._lock:
            if decision.feedback != self.decision(incident_id).feedback:
                self._edit_verdicts({incident_id: decision.feedback})
            self._replace_entries(incident_id, decision.entries)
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
                    raise VedetteError(f"incident {rules[0].id} has been judged since, so this step cannot be undone")
                self._edit_verdicts({rules[0].id: verdict})
            for entry in (one.entry for one in rules if one.entry):
                assert self.allow_path
                allow.append(self.allow_path, entry)
            self.settle()

    def _edit_verdicts(self, changes: dict[str, Feedback | None]) -> None:
        with Detector.editing(self.model_path) as model:
            assert isinstance(model, TrafficModel)
            model.rules = {name: given for name, given in (model.rules | changes).items() if given}

    def _replace_entries(self, incident_id: str, entries: tuple[Entry, ...]) -> None:
        if path := self.allow_path:
            for entry in self.decision(incident_id).entries:
                allow.remove(path, entry)
            for entry in entries:
                allow.append(path, entry)

    def _load(self) -> tuple[list[str], Model, Rules]:
        with self._lock:
            if not self._loaded or self._loaded[0] != self.stamps():
                stamps, model, path = self.stamps(), Detector.load(self.model_path), self.allow_path
                allowed = AllowList.load(path) if path and path.exists() else None  # its first entry makes the file
                self._loaded = stamps, model, Rules(model.rules if isinstance(model, TrafficModel) else None, allowed)
            return self._loaded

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
