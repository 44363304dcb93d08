"""Telling what a file of JSON objects holds. The fields may lie inside an envelope, such as {"event": {...}}."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from dataclasses import replace

from vedette.sources import jsonlines
from vedette.sources.choice import SAMPLE_ROWS, fitting, format_of, known_formats
from vedette.sources.formats.base import Format, Options, Sample
from vedette.sources.formats.generic import Generic
from vedette.sources.formats.names.eve import EveNames
from vedette.sources.formats.tables import Table
from vedette.sources.jsonlines import JsonLines, Path
from vedette.sources.messages import Messages
from vedette.sources.parser import Parser
from vedette.sources.streams import OtherLog, Unrecognised
from vedette.sources.values import snake

_MAX_ENVELOPES = 30  # that are tried


class Objects:
    """A file's first objects."""

    def __init__(self, lines: list[str], name: str) -> None:
        self.name = name
        self._events = [event for line in lines[:SAMPLE_ROWS] if (event := jsonlines.parse_object(line))]
        if not self._events:
            raise Unrecognised(f"{name}: JSON must have one object a line, as `jq -c '.[]'` writes an array")
        self._paths = jsonlines.paths_in(self._events)
        self._values = {path: [jsonlines.text_at(event, path) or "" for event in self._events] for path in self._paths}

    def parser(self, options: Options) -> Parser:
        """For whichever format they are in."""
        choices: list[Callable[[Sample], Format | None]] = [
            lambda sample: fitting(known_formats(options, zeek=True), sample, options, sparse=True),
            lambda sample: fitting([] if options.as_table else [Generic], sample, options, sparse=True),
        ]
        for choose in choices[bool(options.columns) :]:
            for root, sample in self._views():
                if found := choose(sample):
                    return self._parser(found, root, sample)
        root, sample = next(self._views())
        found = format_of(sample, self.name, options, sparse=True)
        if isinstance(found, Table) and not found.is_kdd and "label" not in found.fields:
            names = ({name: list[str]() for name in view} for _, view in self._views())
            may_fit = any(fitting([Generic], view, options, sparse=True) for view in names)  # had it other values
            raise (Unrecognised if may_fit else OtherLog)(
                f"{self.name}: its JSON objects are not connections, and have no label; --columns can name their fields"
            )
        return self._parser(found, root, sample)

    def parser_for(self, kind: type[Format], options: Options) -> Parser | None:
        """For objects that are known to be of this kind, from the envelope that shows most of its fields."""
        views = [(kind(sample, options, sparse=True), root, sample) for root, sample in self._views()]
        found, root, sample = max(views, key=lambda view: sum(name in view[2] for name, _ in view[0].fields.values()))
        return self._parser(found, root, sample) if Format.fits(found) else None

    def _views(self) -> Iterator[tuple[Path, Sample]]:
        """The columns by their whole paths; and then also by their paths within each envelope."""
        roots = dict.fromkeys(path[:depth] for path in self._paths for depth in range(len(path)))
        for root in sorted(roots or [()], key=len)[:_MAX_ENVELOPES]:
            yield root, {name: self._values[path] for name, path in self._named(root).items()}

    def _named(self, root: Path) -> dict[str, Path]:
        inside = {snake("_".join(path[len(root) :])): path for path in self._paths if path[: len(root)] == root}
        return {snake("_".join(path)): path for path in self._paths} | inside

    def _parser(self, found: Format, root: Path, sample: Sample) -> Parser:
        found.settle_dates(sample)
        seen = self._named(root)
        layout = _layout(found, root, seen)
        quoted = {name for name, path in seen.items() if any(jsonlines.is_text(each, path) for each in self._events)}
        parser = Parser(self.name, layout, found)
        parser.tune(sample, quoted)
        return parser


def unfolded(head: bytes) -> tuple[bytes, bytes | None]:
    """The head with one object a line, and the indent of the objects if it had them on several."""
    head = head.removeprefix(BOM_UTF8)
    opening = re.match(rb"(?:\s*\n)?(?:\[\s*\n)?([ \t]*)\{\r?\n", head)
    return (b"".join(jsonlines.unfold([head], opening[1])), opening[1]) if opening else (head, None)


def eve_names(flows: Parser) -> Parser:
    """The parser of the name events in an eve.json, from the parser of its flows."""
    found, outer = EveNames({}, flows.format.options, sparse=True), flows.layout
    objects = outer.objects if isinstance(outer, Messages) else outer
    assert isinstance(objects, JsonLines)
    layout = _layout(found, objects.root, {})
    wrapped = replace(outer, objects=layout, expected="") if isinstance(outer, Messages) else layout
    parser = replace(flows, layout=wrapped, format=found)
    parser.tune({})
    return parser


def _layout(found: Format, root: Path, seen: dict[str, Path]) -> JsonLines:
    """Where each field is: as `seen` in the first rows, or else as its name says."""
    paths = {name: (*root, name) for name in [found.id_column] if name} | seen
    for theirs, field in found.fields.values():
        if theirs not in seen:
            paths[theirs] = root + jsonlines.path_of(field.names.split()[0])
        elif field.names.endswith(jsonlines.EACH):
            paths[theirs] = (*seen[theirs], jsonlines.EACH)
    return JsonLines(paths, root)
