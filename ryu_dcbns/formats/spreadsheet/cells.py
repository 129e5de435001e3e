"""Parse the cells of a request table: decimal marks, units and lists of cores."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from ryu_dcbns.formats.documents import parse_json
from ryu_dcbns.formats.spreadsheet.writing import FORMULA_PREFIXES
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.units import Converter, has_unit, split_quantity, to_mbps, to_ms, to_seconds

CONVERTERS: dict[str, Converter] = {
    "bandwidth_mbps": to_mbps,
    "reverse_bandwidth_mbps": to_mbps,
    "max_rtt_ms": to_ms,
    "lifetime_s": to_seconds,
    "arrival_s": to_seconds,
}
# A cell of these columns contains a JSON list.
JSON_COLUMNS = ("nodes", "links", "endpoints", "usage_mbps")
# A cell of these is JSON if it starts with one of the prefixes, and otherwise one name or count.
NAME_COLUMNS, JSON_PREFIXES = ("source", "destination", "functions", "via", "avoid"), ("[", "{", '"')
_SHARE_COLUMNS = ("availability", "max_loss")
_COMMA_NUMBER = re.compile(r"\d+,\d+")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}(?!\d)")
_DECIMAL = re.compile(r"\d+([.,])\d+")


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    marks = {number[1] for cell in cells if (number := _DECIMAL.match(cell)) and not _MAYBE_THOUSANDS.match(number[0])}
    return "." if "." in marks else "," if marks else None


@dataclass(frozen=True)
class CellParser:
    delimiter: str
    # The decimal mark of the table's unambiguous numbers, if it has any.
    decimal_mark: str | None
    # By field name, the unit that the column's heading states.
    units: dict[str, str]

    @classmethod
    def from_rows(cls, rows: list[dict[str, str]], delimiter: str, units: dict[str, str]) -> Self:
        return cls(delimiter, find_decimal_mark(cells.get(name, "") for cells in rows for name in CONVERTERS), units)

    def parse_cell(self, name: str, cell: str) -> Any:
        if name == "cpu":
            return self._parse_cores(cell)
        if name in JSON_COLUMNS and not cell.startswith("["):
            raise ValueError(f"should be a JSON list, got {cell[:60]!r}")
        if name in JSON_COLUMNS or (name in NAME_COLUMNS and cell.startswith(JSON_PREFIXES)):
            try:
                return parse_json(cell, "the cell")
            except InvalidInputError as error:
                raise ValueError(str(error)) from None
        if name in _SHARE_COLUMNS:
            # A share has no thousands, so a comma is always decimal.
            number = cell.replace(",", ".")
            return round(float(number[:-1]) / 100, 14) if number.endswith("%") else number
        if name == "functions" and not cell[0].isdigit():
            return [cell]
        if name in CONVERTERS:
            return self.parse_quantity(cell, CONVERTERS[name], self.units.get(name))
        return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_PREFIXES) else cell

    def parse_quantity(self, cell: str, convert: Converter, default_unit: str | None) -> float | str:
        """Return the converted amount if there is a unit, and otherwise the text with a decimal point."""
        number = self._normalize_number(cell)
        if default_unit and not has_unit(number):
            number += f" {default_unit}"
        return convert(*split_quantity(number)) if has_unit(number) else number

    def _normalize_number(self, cell: str) -> str:
        """Return `cell` with a decimal point, or raise `ValueError` if its mark may be a thousands separator."""
        # A semicolon as the delimiter is the usual sign of a locale with a decimal comma.
        mark = self.decimal_mark or (None if self.delimiter == ";" else ".")
        if mark is None and _MAYBE_THOUSANDS.match(cell):
            raise ValueError(f"{cell!r} may be thousands or a fraction; write it without the mark, or add a last 0")
        if ("." if mark == "," else ",") in cell and (mark or "." in cell):
            style = "a decimal comma" if mark == "," else "a decimal point"
            raise ValueError(f"{cell[:60]!r} is ambiguous in a table with {style}; remove any thousands separator")
        return cell.replace(",", ".")

    def _parse_cores(self, cell: str) -> list[str] | str:
        """Parse one number, or a list such as `10 4`, `10;4` or `[10, 4]`."""
        is_bracketed = cell.startswith("[")
        if not is_bracketed and ", " not in cell:
            words = re.split(r"[\s;|]", cell)
            # A comma is decimal if the list has another separator, or if the number would start with 0 cores.
            if len(words) > 1 or cell.startswith("0,"):
                cell = " ".join(word.replace(",", ".") if _COMMA_NUMBER.fullmatch(word) else word for word in words)
            elif _COMMA_NUMBER.fullmatch(cell) and self.decimal_mark != ".":
                spellings = f"[{cell.replace(',', '.')}] or [{cell.replace(',', ', ')}]"
                raise ValueError(f"{cell!r} may be one function or two; write {spellings}")
        parts = re.findall(r"[^\s,;|]+", cell.removeprefix("[").removesuffix("]"))
        return parts[0] if len(parts) == 1 and not is_bracketed else parts
