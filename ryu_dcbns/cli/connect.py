"""The `--url` option of the commands that call a running controller."""

import functools
from collections.abc import Callable
from typing import Any

import click

from ryu_dcbns.client import Client


def pass_client(function: Callable[..., None]) -> Callable[..., None]:
    """Add `--url` to a command, and pass it a `Client` as its first argument."""

    @click.option(
        "--url",
        metavar="URL",
        help="The controller, or leader,standby.  [default: $DCBNS_API_URL, or http://127.0.0.1:8180]",
    )
    @functools.wraps(function)
    def invoke_with_client(url: str | None, **arguments: Any) -> None:
        function(Client(url), **arguments)

    return invoke_with_client
