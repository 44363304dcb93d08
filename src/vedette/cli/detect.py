"""`vedette detect`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from operator import call
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from vedette.cli import display
from vedette.cli.notify import Alerting, sends_alerts
from vedette.cli.options import (
    AlertFormat,
    Allow,
    Cluster,
    Format,
    GeoIp,
    HistoryAge,
    HistorySize,
    Keep,
    Learn,
    Model,
    Output,
    PerDay,
    Threats,
    history_limits,
    on_cluster,
    reads_input,
)
from vedette.errors import UsageError
from vedette.files import write_atomically
from vedette.store.store import KEEP
from vedette.text import counted
from vedette.threads import in_parallel

if TYPE_CHECKING:
    import polars as pl

    from vedette.alerts.formats import Format as AlertWriter
    from vedette.alerts.lines import Lines
    from vedette.detector.pipeline import Pipeline
    from vedette.sources.reading import Input

ALERTED = 3  # the exit code of --fail-on-alert

commands = Typer()


@commands.command(epilog="Example: vedette detect office.vedette tuesday.pcap")
@reads_input
@sends_alerts
def detect(
    model: Model,
    open_source: "Callable[..., Input]",
    alerting: Alerting,
    alert_format: AlertFormat = Format.text,
    each: Annotated[bool, Option("--each", help="Print every flagged connection, not one line per incident.")] = False,
    output: Output = None,
    allow: Allow = None,
    threats: Threats = None,
    incidents_per_day: PerDay = None,
    geoip: GeoIp = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="Keep incidents here, and report only what earlier runs have not.")
    ] = None,
    keep: Keep = KEEP,
    history_age: HistoryAge = None,
    history_size: HistorySize = None,
    learn: Learn = False,
    fail_on_alert: Annotated[bool, Option("--fail-on-alert", help="Exit 3 if there is an incident.")] = False,
    cluster: Cluster = None,
) -> None:
    """Report the incidents in captures, logs or a table."""
    from vedette.alerts.formats import FORMATS
    from vedette.detector.facade import Detector
    from vedette.detector.pipeline import Pipeline
    from vedette.incidents.allow import AllowList
    from vedette.incidents.enrichment import enriched
    from vedette.names.owners import Owners

    if cluster and state:
        raise UsageError("--cluster is for going through old logs once, and cannot be given with --state")
    if (limits := history_limits(history_age, history_size)) and not state:
        raise UsageError("--history-age and --history-size go with --state, where the history is kept")
    if alerting.is_typed and not (state and alerting.entries):
        raise UsageError("notifications need a receiver and --state, which remembers what has been sent")
    if state:
        from vedette.sensor.incremental import known_files

        source = open_source(known=known_files(state))
    else:
        source = open_source()
    display.protect(output, model, allow, *(threats or ()), *(geoip or ()), *source.paths)
    if learn:
        from vedette.sensor.warm_up import ensure_model

        if not state:
            raise UsageError("--learn goes with --state, where the traffic waits")
        source.require_traffic("--learn")
        ensure_model(model, source.format)
    detector, allowed = Detector.load(model), AllowList.load(allow) if allow else None
    detector = detector.with_budget(incidents_per_day).with_threats(*threats or ())
    form, owners, incidents, rows, late = FORMATS[alert_format], Owners(geoip or ()), 0, 0, 0
    ids = each or alert_format in ("eve", "ecs") or bool(alerting.entries)
    write: Callable[[bytes | memoryview], object]
    with ExitStack() as stack:
        if state:
            from vedette.sensor.feedback import settling
            from vedette.sensor.incremental import resumed
            from vedette.sensor.run_delivery import RunDelivery
            from vedette.sensor.run_output import RunOutput

            receivers, schedule = alerting.receivers(alert_format, owners), alerting.schedule()
            stack.enter_context(settling(state, model, allow))
            run = stack.enter_context(resumed(state, detector, source, allowed, keep, limits, model if learn else None))
            run.delivery = RunDelivery(run.store, receivers, schedule) if receivers else None
            source, pipeline, account, steps = run.source, run.pipeline, run.account, run.steps(ids=ids)
            run.output = RunOutput(run.store, output, display.emit, has_header=bool(form.header))
            write = run.output.write
            if late := run.output.flush():
                display.say(f"Wrote {counted(late, 'alert')} that an earlier run could not.")
        else:
            stack.enter_context(on_cluster(cluster, source))
            pipeline = Pipeline(detector, allowed)
            account, steps = pipeline.account, pipeline.run(source, ids=ids)
            write = stack.enter_context(write_atomically(output)).write if output else display.emit
        stack.enter_context(display.reading(source))

        def texts() -> Iterator[Callable[[], "Lines"]]:
            """The output in pieces, each yet to be put into words."""
            nonlocal incidents, rows
            headed = False
            for step in steps:
                if each and pipeline and len(step.flagged):
                    yield partial(_flagged_lines, form, pipeline, step.flagged, not headed)
                    headed = True
                elif not each and step.closed:
                    header = [form.header] if form.header and not headed else []
                    yield partial(_encoded, *header, *map(form.incident, enriched(step.closed, owners)))
                    headed = True
                incidents, rows = incidents + len(step.closed), rows + len(step.flagged)
            if form.header and not (headed or each or state):
                yield partial(_encoded, form.header)

        # With a state, the model may change between steps.
        for text in chain.from_iterable(in_parallel(call, texts()) if each and not state else map(call, texts())):
            write(text)
    for line in account.lines()[1:]:
        display.say(line)
    noun = "new incident" if state else "incident"
    display.say(f"{counted(incidents, noun)}, covering {counted(rows, 'row')}." if incidents else f"No {noun}s.")
    if (incidents or late) and fail_on_alert:
        raise Exit(ALERTED)


def _encoded(*lines: str) -> "Lines":
    return ["\n".join([*lines, ""]).encode()]


def _flagged_lines(form: "AlertWriter", pipeline: "Pipeline", flagged: "pl.DataFrame", first: bool) -> "Lines":
    return form.rows(pipeline.each(flagged), first)
