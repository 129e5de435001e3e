"""Read a table of measured rates: a column for each series, or a row for each time and series."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ryu_dcbns.formats.files import MEGABYTE, LineError, decode_text_file, read_bytes
from ryu_dcbns.formats.spreadsheet.cells import CellParser, find_decimal_mark
from ryu_dcbns.formats.spreadsheet.rows import Row, find_header
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.schema import format_location
from ryu_dcbns.model.units import find_name_unit, to_mbps, to_seconds

MAX_RATES_BYTES = 32 * MEGABYTE
MAX_SERIES = 10_000
_TIME_STEMS = ("timestamp", "time", "date")
_RATE_STEMS = ("rate", "usage", "throughput", "traffic")
_NAME_HEADINGS = ("id", "slice", "tenant", "name", "series")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_BRACKETED_UNIT = re.compile(r"(.*?) ?[(\[]([\w/]{1,12})[)\]]")
# Times from this one on are Unix times.
_MIN_UNIX_TIME_S = 1e9


class RateSeries(NamedTuple):
    """Each rate holds from its time until the next. The times increase."""

    times_s: list[float]
    rates_mbps: list[float]


class _Cell(NamedTuple):
    line: int
    time: str
    name: str
    rate: str
    unit: str | None


def load_rates(path: str | Path) -> dict[str, RateSeries]:
    """Return the series by name. Dates and Unix times are converted to seconds from the earliest of them."""
    text = decode_text_file(read_bytes(path, MAX_RATES_BYTES), str(path))
    try:
        samples = _read_samples(text)
    except LineError as error:
        raise InvalidInputError(f"{format_location(str(path), error.line)}: {error}") from None
    if not 1 <= len(samples) <= MAX_SERIES:
        raise InvalidInputError(f"{path} should have 1 to {MAX_SERIES} series of rates, and has {len(samples)}")
    origin_s = min(map(min, samples.values()))
    origin_s = origin_s if origin_s >= _MIN_UNIX_TIME_S else 0.0
    return {
        name: RateSeries([time - origin_s for time in sorted(rates)], [rates[time] for time in sorted(rates)])
        for name, rates in samples.items()
    }


def _is_time_heading(heading: str) -> bool:
    return heading.lower() in _TIME_STEMS or bool(find_name_unit(heading[:100], _TIME_STEMS, to_seconds))


def _read_samples(text: str) -> dict[str, dict[float, float]]:
    delimiter, (line, headings), rows = find_header(
        text, lambda row: len(row) > 1 and any(map(_is_time_heading, row)), "time_s,tenant,rate_mbps"
    )
    samples: dict[str, dict[float, float]] = defaultdict(dict)
    try:
        time_column = list(map(_is_time_heading, headings)).index(True)
        time_unit = find_name_unit(headings[time_column], _TIME_STEMS, to_seconds)
        cells = list(_iterate_cells(headings, time_column, rows))
        parser = CellParser(delimiter, find_decimal_mark(text for cell in cells for text in (cell.time, cell.rate)), {})
        times: dict[str, float] = {}
        for line, time_text, name, rate_text, unit in cells:  # noqa: B007
            if time_text not in times:
                times[time_text] = _parse_time(time_text, time_unit, parser)
            if times[time_text] in samples[name]:
                raise ValueError(f"{name[:60]!r} has a second rate for time {time_text[:60]}")
            samples[name][times[time_text]] = _check_amount(parser.parse_quantity(rate_text, to_mbps, unit), "rate")
    except ValueError as error:
        raise LineError(str(error), getattr(error, "line", line)) from None
    return samples


def _iterate_cells(headings: list[str], time_column: int, rows: Iterator[Row]) -> Iterator[_Cell]:
    """Yield each rate that is not empty."""
    columns = {index: heading for index, heading in enumerate(headings) if heading and index != time_column}
    name_column = next((index for index, heading in columns.items() if heading.lower() in _NAME_HEADINGS), None)
    if name_column is None:
        series = {index: _split_unit(heading) for index, heading in columns.items()}
    else:
        units = {index: find_name_unit(heading[:100], _RATE_STEMS, to_mbps) for index, heading in columns.items()}
        series = {index: ("", unit) for index, unit in units.items() if unit or columns[index].lower() in _RATE_STEMS}
        if len(series) != 1:
            raise ValueError(f"with column {headings[name_column]!r} there should be one column such as rate_mbps")
    for line, row in rows:
        if any(row[len(headings) :]):
            raise LineError("more cells than columns; quote a cell that contains the delimiter", line)
        cells = dict(enumerate(row))
        for index, (name, unit) in series.items():
            if rate := cells.get(index):
                name = name if name_column is None else cells.get(name_column, "")
                if not name or not cells.get(time_column):
                    raise LineError("a rate has no time or no name; if this is a row of totals, remove it", line)
                yield _Cell(line, cells[time_column], name, rate, unit)


def _split_unit(heading: str) -> tuple[str, str | None]:
    """`video (Gbps)` is series `video`, in Gbit/s."""
    match = _BRACKETED_UNIT.fullmatch(heading[:300])
    return (match[1], match[2]) if match and find_name_unit(f"rate_{match[2]}", ["rate"], to_mbps) else (heading, None)


def _parse_time(text: str, unit: str | None, parser: CellParser) -> float:
    if not _DATE.match(text):
        return _check_amount(parser.parse_quantity(text, to_seconds, unit), "time")
    time = datetime.fromisoformat(text)
    return _check_amount(time.replace(tzinfo=time.tzinfo or UTC).timestamp(), "time")


def _check_amount(value: float | str, field: str) -> float:
    try:
        amount = float(value)
    except ValueError:
        amount = math.nan
    if not 0 <= amount < 1e11:
        expected = "seconds or an ISO 8601 date" if field == "time" else "a number"
        raise ValueError(f"a {field} should be {expected}, from 0 to 1e11, got {str(value)[:60]!r}")
    return amount
