"""Prints the result of an API call: as tables, as JSON, or as an error."""

import sys
from collections.abc import Callable
from typing import Any

import click

from ryu_dcbns.cli.output import print_json
from ryu_dcbns.cli.request_options import respell_error
from ryu_dcbns.client import ApiError
from ryu_dcbns.model.errors import escape_control_characters


def print_response(call: Callable[[], Any], as_json: bool, print_tables: Callable[[Any], None]) -> Any:
    """Return the response. An error names fields as options, unless the request came from `--file`."""
    try:
        document = call()
    except ApiError as error:
        if as_json:
            print_json(error.body)
        context = click.get_current_context()
        is_from_options = error.status in (409, 422) and "error" in error.body and not context.params.get("file")
        message = escape_control_characters(respell_error(error.body, context)) if is_from_options else error
        sys.exit(f"{'Rejected' if error.status == 409 else 'Error'}: {message}")
    (print_json if as_json else print_tables)(document)
    return document
