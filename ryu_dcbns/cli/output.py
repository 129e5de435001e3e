"""Tables and JSON on the terminal."""

import json
from collections.abc import Iterable, Sequence

import click

from ryu_dcbns.model.errors import escape_control_characters

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Not Rich: it takes seconds for ten thousand rows, and parses brackets in cells as markup.
    cells = [list(header), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells))


def format_percent(ratio: float | None) -> str | None:
    return None if ratio is None else f"{100 * ratio:.6g}%" if 0 < ratio < 0.001 else f"{ratio:.1%}"


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{round(value, 3):.10g}" if isinstance(value, float) else escape_control_characters(str(value))
