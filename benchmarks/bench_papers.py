"""The tables behind docs/research.md, from the runs of `vedette reproduce`, whose pages go to build/bench."""

import logging

from benchmarks.harness import DATA, WORK, table
from benchmarks.peers import SEEDS, spread
from vedette.papers import architectures, architectures_report, icln, icln_report, sets
from vedette.papers.architectures import GROWN
from vedette.papers.runs import DEFAULTS, NO_NOVELTY, STATED, Runs, degenerate
from vedette.papers.sets import LEARN, RADIAL_TRAD

LEARN_SETS = {"lm": LEARN, "bfgs": LEARN, "rprop": LEARN, "rbf": RADIAL_TRAD, "som": RADIAL_TRAD}
SOURCES = {
    STATED: "As stated",
    GROWN: "Grown past its goal",
    NO_NOVELTY: "Defaults without novelty",
    DEFAULTS: "Defaults",
}


def degenerates(runs):
    count = sum(bool(degenerate(run)) for run in runs)
    return f"{count} of {len(runs)}" if count else ""


def rebuilt_split(runs):
    for network in ("icln", "som"):
        sources = {"Paper": icln.PRINTED} | {title: runs.where(settings=name) for name, title in icln.SETTINGS.items()}
        for title, among in sources.items():
            own = among.where(network=network)
            medians = (f"{own.median(rate):.2%}" for rate in ("accuracy", "recall", "false_alarm_rate"))
            at_mix = spread(own.values("accuracy_at_mix"))
            yield network.upper(), title, own.span("clusters", ".0f"), at_mix, *medians, degenerates(own)


def learn_sets(runs):
    for network, name in LEARN_SETS.items():
        sources = {"Paper": architectures.PRINTED} | {title: runs.where(settings=key) for key, title in SOURCES.items()}
        for title, among in sources.items():
            if own := among.where(network=network, set=name):
                medians = (f"{own.median(rate):.1%}" for rate in ("recall", "false_alarm_rate"))
                margin = spread(own.values("margin"), "{:z.1%}")
                yield architectures.NAMES[network], title, margin, *medians, degenerates(own)


def verdict(finding):
    if finding and finding.holds is None:
        return "Too close" if finding.evidence.startswith("too close") else "Degenerate"
    return finding.outcome if finding else "Not tested"


def claims(found):
    for text, _, findings in found.claims:
        yield text, *(verdict(findings.get(settings)) for settings in found.settings)


def main():
    logging.getLogger("vedette").setLevel(logging.ERROR)
    kdd, rates = sets.kdd99(DATA), ("Detection", "False alarms", "Degenerate runs")
    WORK.mkdir(parents=True, exist_ok=True)
    for paper, rows, header in (
        (icln_report, rebuilt_split, ("Clusters", "At the paper's mix", "Accuracy", *rates)),
        (architectures_report, learn_sets, ("Detection − false alarms", *rates)),
    ):
        found = paper.reproduce(kdd, SEEDS, lambda _: None)
        found.write(WORK)
        table(found.title, ("Network", "Settings", *header), rows(Runs(found.facts["runs"])))
        table("Its claims", ("Claim", *found.settings.values()), claims(found))
