"""Split a table into rows, whichever delimiter it has."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from ryu_dcbns.formats.files import LineError

MAX_TITLE_ROWS = 20

# The number of its first line, and its cells.
type Row = tuple[int, list[str]]


def _read_rows(text: str, delimiter: str) -> Iterator[Row]:
    # Only a quote that is never closed makes a row reach the extra line.
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=True)
    last_line, line = text.count("\n") + 1, 1
    try:
        for row in reader:
            if line <= last_line < reader.line_num:
                raise LineError("a cell starts with a quote that is never closed", line)
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise LineError(f"{error}; is a quote left open?", line) from None


def find_header(text: str, is_header: Callable[[list[str]], bool], example: str) -> tuple[str, Row, Iterator[Row]]:
    """Return the delimiter, the header and the rows below it. Title rows may precede the header."""
    for delimiter in ",;\t":
        rows = _read_rows(text, delimiter)
        # A quote may be unbalanced only because this is the wrong delimiter.
        with suppress(LineError):
            for line, row in islice(rows, MAX_TITLE_ROWS):
                if is_header(row):
                    return delimiter, (line, row), rows
    raise LineError(f"there is no header row; name the columns, such as {example}", None)
