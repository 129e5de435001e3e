"""Request traces: JSON Lines, CSV, or a list in JSON or YAML."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from ryu_dcbns.formats.documents import YAML_SUFFIXES, parse_document, parse_json
from ryu_dcbns.formats.files import MEGABYTE, LineError, decode_text_file, read_bytes, write_text
from ryu_dcbns.formats.spreadsheet.requests import format_requests_as_csv, read_table
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.schema import LineFinder, format_location

MAX_TRACE_BYTES = 256 * MEGABYTE
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


def _read_records(text: str, path: str) -> Iterator[tuple[Any, LineFinder]]:
    """Yield the fields of each request, and a function that finds their lines. Raises `LineError`."""
    suffix, first_character = Path(path).suffix.lower(), text.lstrip()[:1]
    if suffix in YAML_SUFFIXES or first_character == "[":
        document, find_line = parse_document(text, path)
        if not isinstance(document, list):
            raise LineError("a trace should be a list of requests", find_line(()))
        for index, fields in enumerate(document):
            yield fields, partial(lambda index, field_path: find_line((index, *field_path)), index)
        return
    is_json_lines = first_character == "{" or suffix in (".jsonl", ".ndjson", ".json")
    for line, fields in _read_json_lines(text, path) if is_json_lines else read_table(text, path):
        yield fields, partial(lambda line, field_path: line, line)


def _read_json_lines(text: str, path: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() == "{":
            raise LineError("a trace has one complete request on each line, or is one JSON list of requests", number)
        if line.strip():
            yield number, parse_json(line, format_location(path, number))


def load_trace(path: str | Path) -> list[SliceRequest]:
    """Return the requests in order of `arrival_s`. Simultaneous requests keep the file's order."""
    if Path(path).suffix.lower() in _WORKBOOK_SUFFIXES:
        raise InvalidInputError(f"{path} is a workbook; save the sheet as CSV")
    requests: list[SliceRequest] = []
    ids = set()
    find_untimed_line = None
    try:
        for fields, find_line in _read_records(
            decode_text_file(read_bytes(path, MAX_TRACE_BYTES), str(path)), str(path)
        ):
            request = SliceRequest.parse(fields, str(path), find_line)
            if request.id is not None and request.id in ids:
                raise LineError(f"id {request.id!r} is already used", find_line(("id",)))
            if request.arrival_s is None:
                find_untimed_line = find_untimed_line or find_line
            ids.add(request.id)
            requests.append(request)
        if find_untimed_line and any(request.arrival_s is not None for request in requests):
            raise LineError("arrival_s is missing; give it for every request or for none", find_untimed_line(()))
    except LineError as error:
        raise InvalidInputError(f"{format_location(str(path), error.line)}: {error}") from None
    if not requests:
        raise InvalidInputError(f"{path} contains no requests")
    return sorted(requests, key=lambda request: request.arrival_s or 0)


def format_requests_as_json_lines(requests: Iterable[SliceRequest]) -> str:
    return "".join(map(_format_request, requests))


def _format_request(request: SliceRequest) -> str:
    """A chain always states `cpu`, even if it is empty, so that a reader need not know the default."""
    fields = request.model_dump(mode="json", exclude_defaults=True)
    return to_json(fields | {"cpu": request.cpu} if request.is_chain else fields).decode() + "\n"


def write_trace(requests: Iterable[SliceRequest], path: str | Path) -> None:
    """Write CSV, TSV or YAML if `path` has that suffix, and otherwise JSON Lines."""
    suffix = Path(path).suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        raise InvalidInputError(f"cannot write {path}: a trace is written as .jsonl, .yaml, .csv or .tsv")
    if delimiter := {".csv": ",", ".tsv": "\t"}.get(suffix):
        text = format_requests_as_csv(requests, delimiter)
    elif suffix in YAML_SUFFIXES:
        # JSON is YAML's flow style, in which no string can be mistaken for a number or a boolean.
        text = "".join(f"- {format_requests_as_json_lines([request])}" for request in requests)
    else:
        text = format_requests_as_json_lines(requests)
    write_text(path, text)
