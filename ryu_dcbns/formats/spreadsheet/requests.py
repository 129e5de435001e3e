"""Read and write a trace as a table with one request per row."""

import difflib
import json
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ryu_dcbns.formats.files import LineError
from ryu_dcbns.formats.spreadsheet.cells import CONVERTERS, JSON_COLUMNS, JSON_PREFIXES, NAME_COLUMNS, CellParser
from ryu_dcbns.formats.spreadsheet.rows import find_header
from ryu_dcbns.formats.spreadsheet.writing import format_csv
from ryu_dcbns.model.classifier import TrafficMatch
from ryu_dcbns.model.request import SLICE_TYPES, SliceRequest
from ryu_dcbns.model.units import find_name_unit

log = logging.getLogger(__name__)

COLUMNS = [*(name for name in SliceRequest.model_fields if name != "match"), *TrafficMatch.model_fields]
MAX_COLUMNS = 200
_MATCH_COLUMNS = frozenset(TrafficMatch.model_fields)
_TYPE_SPELLINGS = {*SLICE_TYPES, "1", "2", "3"}
_SYNONYMS = {
    "lifetime_s": ("lifetime", "duration", "holding", "ttl", "departure", "end"),
    "arrival_s": ("arrival", "time", "timestamp", "start"),
    "bandwidth_mbps": ("bandwidth", "bw", "rate", "throughput"),
    "max_rtt_ms": ("rtt", "delay", "latency"),
    "max_links": ("links", "hops"),
    "source": ("src", "from", "origin"),
    "destination": ("dst", "dest", "to", "target"),
    "cpu": ("cores", "vcpu", "vcpus"),
}


def _normalize_heading(heading: str) -> str:
    """`Max RTT` becomes max_rtt, and `match.dscp` becomes dscp."""
    return "_".join(re.findall(r"[^\W_]+", heading.lower())).removeprefix("match_")


def _parse_heading(heading: str) -> tuple[str, str | None]:
    """Return the field that `heading` names, and its unit if that is not the field's own."""
    for name, convert in CONVERTERS.items():
        if unit := find_name_unit(heading[:100], [name.rpartition("_")[0]], convert):
            return name, None if convert(1, unit) == 1 else unit
    return _normalize_heading(heading), None


def _is_header(row: list[str]) -> bool:
    return len(set(map(_normalize_heading, row)).intersection(COLUMNS)) >= 2


def _parse_header(headings: list[str], source: str) -> tuple[list[str], dict[str, str]]:
    """Return the name of each column, and the units that differ from the fields' own. Raises `ValueError`."""
    if sum(map(bool, headings)) > MAX_COLUMNS:
        raise ValueError(f"there are more than {MAX_COLUMNS} columns")
    columns = [_parse_heading(heading) for heading in headings]
    names = [name for name, _ in columns]
    while not names[-1]:
        names.pop()
    absent_names = [column for column in COLUMNS if column not in names and column not in JSON_COLUMNS]
    for name in filter(None, names):
        if name in COLUMNS:
            if names.count(name) > 1:
                raise ValueError(f"column {name!r} is given twice")
            continue
        # Skipping a misspelled bound would silently change the results.
        words = set(name.split("_"))
        close_names = difflib.get_close_matches(name[:100], absent_names, n=1, cutoff=0.75)
        close_names += [column for column in absent_names if words.intersection(_SYNONYMS.get(column, ()))]
        if close_names:
            raise ValueError(f"unknown column {name[:100]!r} (did you mean {close_names[0]!r}?); rename or remove it")
        log.warning("%s: column %r is not a field of a request, and is skipped", source, name[:100])
    for name in absent_names:
        if name == "type" or (name == "bandwidth_mbps" and "links" not in names):
            raise ValueError(f"there is no column {name!r}")
    return names, {name: unit for name, unit in columns if unit}


def _check_row(row: list[str], names: list[str], delimiter: str) -> None:
    """Raise `ValueError` if reading `row` would lose a request or a value."""
    # A stray quote that a later one closes makes the rows between them part of one cell.
    for inner_line in "".join(row).split("\n")[1:]:
        inner_cells = dict(zip(names, inner_line.lower().split(delimiter), strict=False))
        if len(inner_cells) > 1 and inner_cells.get("type", "").strip() in _TYPE_SPELLINGS:
            raise ValueError("a cell starts with a quote that is not closed before the next request")
    if any(row[len(names) :]):
        raise ValueError(f"more cells than columns; quote a cell that contains {delimiter!r}")


def read_table(text: str, source: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and the fields of each request. An empty cell omits its field. Raises `LineError`."""
    delimiter, (line, headings), rows = find_header(text, _is_header, "arrival_s,type,source,cpu,bandwidth_mbps")
    try:
        names, units = _parse_header(headings, source)
        cells_by_line = {}
        for line, row in rows:
            _check_row(row, names, delimiter)
            if cells := {name: cell for name, cell in zip(names, row, strict=False) if cell and name in COLUMNS}:
                cells_by_line[line] = cells
        parser = CellParser.from_rows(list(cells_by_line.values()), delimiter, units)
        for line, cells in cells_by_line.items():
            yield line, _parse_row(cells, parser)
    except ValueError as error:
        raise LineError(str(error), getattr(error, "line", line)) from None


def _parse_row(cells: dict[str, str], parser: CellParser) -> dict[str, Any]:
    if "type" not in cells:
        raise ValueError("no type; if this is a row of units, totals or notes, remove it")
    fields: dict[str, Any] = {}
    for name, cell in cells.items():
        parent = fields.setdefault("match", {}) if name in _MATCH_COLUMNS else fields
        try:
            parent[name] = parser.parse_cell(name, cell)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return fields


def format_requests_as_csv(requests: Iterable[SliceRequest], delimiter: str) -> str:
    records = []
    for request in requests:
        fields = request.model_dump(exclude_defaults=True)
        fields |= fields.pop("match", {})
        fields |= {
            name: json.dumps(fields[name], ensure_ascii=False)
            for name in (*JSON_COLUMNS, *NAME_COLUMNS)
            if name in fields and not (isinstance(fields[name], str) and not fields[name].startswith(JSON_PREFIXES))
        }
        records.append(fields | {"cpu": " ".join(str(cores).removesuffix(".0") for cores in request.cpu)})
    used = {name for record in records for name in record}
    header = [name for name in COLUMNS if name in used]
    return format_csv(header, ([record.get(name) for name in header] for record in records), delimiter)
