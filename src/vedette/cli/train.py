"""`vedette train`, `info`, `clusters` and `label`."""

import ast
import json
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from vedette.cli import display
from vedette.cli.options import Cluster, Json, Model, on_cluster, reads_input
from vedette.errors import UsageError
from vedette.text import printable

if TYPE_CHECKING:
    from vedette.sources.reading import Input

Network = StrEnum("Network", ["auto", "icln", "scln", "som", "mlp", "rbf"])
Trainer = StrEnum("Trainer", ["gd", "gdm", "lm", "rprop", "cg", "bfgs", "oss"])

commands = Typer()


@commands.command(epilog="Example: vedette train monday.pcap -o office.vedette")
@reads_input
def train(
    source: "Input",
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    network: Annotated[
        Network, Option(case_sensitive=False, help="auto combines ICLN and, given labels, an MLP.")
    ] = Network.auto,
    neurons: Annotated[int | None, Option(metavar="N", help="Neurons to start with; for mlp, hidden units.")] = None,
    trainer: Annotated[Trainer | None, Option(case_sensitive=False, help="How to train the MLP.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A parameter of the network or the encoder.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same model.")] = 0,
    label_budget: Annotated[
        int | None, Option(metavar="N", help="See the labels of at most N rows; 0 hides all.")
    ] = None,
    false_alarms: Annotated[
        float | None, Option(metavar="RATE", help="Share of normal rows that may be flagged.")
    ] = None,
    incidents_per_day: Annotated[
        float | None, Option(metavar="N", help="False incidents to accept per day; 1 by default, for traffic.")
    ] = None,
    home: Annotated[list[str] | None, Option(metavar="CIDR", help="An internal network. Repeatable.")] = None,
    update: Annotated[
        Path | None, Option(metavar="MODEL", help="Add to this model, keeping its clusters and labels.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Discard the labels and verdicts in MODEL, or overwrite another kind of file.")
    ] = False,
    cluster: Cluster = None,
) -> None:
    """Learn a model from traffic or a feature table."""
    from vedette.detector.facade import Detector
    from vedette.reports.model_info import FALSE_ALARMS, facts
    from vedette.training.saving import check_target, store

    display.protect(output, *source.paths)
    old = Detector.load(update) if update else None
    in_place = bool(update and output.exists() and output.samefile(update))
    replaced = check_target(output, force=force or in_place)
    with on_cluster(cluster, source), display.reading(source):
        model = Detector.train(
            source,
            network=network.value,
            neurons=neurons,
            trainer=trainer and trainer.value,
            settings=_settings(settings),
            seed=seed,
            label_budget=label_budget,
            false_alarms=false_alarms,
            incidents_per_day=incidents_per_day,
            home=home or (),
            update=old,
            replaces=replaced,
        )
    store(model, output, force=force, replacing=old if in_place else None)
    learned = facts(model)
    display.emit(printable(f"Wrote {output}."))
    _print_facts(
        {name: learned[name] for name in ("Labels seen", "Clusters", "Feedback", FALSE_ALARMS) if name in learned}
    )


@commands.command(epilog="Example: vedette info office.vedette")
def info(model: Model, as_json: Json = False) -> None:
    """Say what a model was trained on and how many false alarms to expect."""
    from vedette.detector.facade import Detector
    from vedette.reports.model_info import facts, figures

    loaded = Detector.load(model)
    if as_json:
        display.emit(json.dumps(figures(loaded), indent=2))
    else:
        _print_facts(facts(loaded))


@commands.command(epilog="Example: vedette clusters office.vedette")
def clusters(model: Model, as_json: Json = False) -> None:
    """Describe a model's clusters, the most suspicious first."""
    from vedette.cli.interview import card
    from vedette.detector.facade import Detector
    from vedette.scoring.summaries import ranked

    loaded = Detector.load(model)
    if not (summaries := ranked(loaded.describe() + loaded.describe_channels())):
        display.say(f"{model} has no clusters yet; `--learn` makes them from a week of traffic.")
    display.emit(json.dumps(summaries, indent=2) if as_json else "\n\n".join(card(summary, 2) for summary in summaries))


@commands.command(epilog="Example: vedette label office.vedette 7=scan 12=normal")
def label(
    model: Model,
    labels: Annotated[
        list[str] | None,
        Argument(
            metavar="[CLUSTER=VERDICT]...",
            help="A verdict is normal, an attack's name, split or undo. With none, it asks.",
        ),
    ] = None,
) -> None:
    """Label clusters as normal or as an attack."""
    from vedette.cli.interview import interview, offer_rest
    from vedette.detector.facade import Detector
    from vedette.model.clusters import UNLABELLED

    if not labels:
        interview(model)
        return
    pairs = _pairs(labels, "CLUSTER=VERDICT, such as 7=scan")
    if wrong := [cluster for cluster, _ in pairs if not (cluster.isdecimal() and len(cluster) < 10)]:
        raise UsageError(f"{wrong[0]!r} is not a cluster's number; `vedette clusters` lists them")
    given = {int(cluster): name for cluster, name in pairs}
    if len(given) < len(pairs):
        raise UsageError("a cluster is named twice; give each one verdict")
    with Detector.editing(model) as edited:
        before = edited.cluster_ids
        edited.label(given)
    for cluster in sorted(given.keys() | (edited.cluster_ids - before)):
        trained = edited.clusters.trained.get(cluster, UNLABELLED)
        name = printable(edited.given.get(cluster, trained.name))
        display.emit(f"Cluster {cluster}{'' if cluster in before else ' is new, and'} counts as {name}.")
    offer_rest(edited, model, sorted(given))


def _print_facts(facts: dict[str, str]) -> None:
    width = max(map(len, facts)) + 2
    display.emit("\n".join(printable(f"{name + ':':<{width}}{text}") for name, text in facts.items()))


def _pairs(texts: list[str] | None, form: str) -> list[tuple[str, str]]:
    pairs = [text.partition("=") for text in texts or []]
    for key, sign, value in pairs:
        if not (key and value):
            raise UsageError(f"{key + sign + value!r} is not of the form {form}")
    return [(key.strip(), value.strip()) for key, _, value in pairs]


def _settings(texts: list[str] | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, text in _pairs(texts, "--set KEY=VALUE"):
        if settings.setdefault(key, value := _literal(text)) != value:
            raise UsageError(f"--set gives {key} two different values, and it takes only one")
    return settings


def _literal(text: str) -> Any:
    """A number, a tuple, true, false or none if the text is one, and otherwise the text."""
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
        if isinstance(value, int | float | str | tuple | list | None):
            return value
    return text
