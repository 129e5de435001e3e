"""`dcbns backup`, and the options that it shares with `dcbns restore`."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

import click

from ryu_dcbns.controller.store.integrity import STORE_FILENAME
from ryu_dcbns.settings import Settings
lazy from ryu_dcbns.controller.store.backup import back_up_database, back_up_store

DEFAULT_OPENFLOW_PORT = 6653
# The store imports eventlet, whose resolver and deprecation notice would print warnings.
os.environ.setdefault("EVENTLET_NO_GREENDNS", "yes")
warnings.filterwarnings("ignore", message=r"\s*Eventlet is deprecated")


def add_store_options(function: Callable[..., None]) -> Callable[..., None]:
    directory_help = "An SQLite store's directory.  [default: $DCBNS_STATE_DIR, or that of OpenFlow port 6653]"
    url_option = click.option("--store-url", metavar="URL", help="A PostgreSQL store.  [default: $DCBNS_STORE_URL]")
    directory_option = click.option("--state-dir", type=click.Path(path_type=Path), metavar="DIR", help=directory_help)
    return directory_option(url_option(function))


def select_store(state_dir: Path | None, store_url: str | None) -> Path | str:
    """Return a state directory or a PostgreSQL URL. An option takes precedence over both variables."""
    if state_dir and store_url:
        raise click.UsageError("give --state-dir or --store-url, not both")
    if not state_dir and (url := store_url or os.environ.get("DCBNS_STORE_URL")):
        return url
    directory = state_dir or os.environ.get("DCBNS_STATE_DIR") or None
    if directory is None and os.environ.get("DCBNS_LAB"):
        raise click.UsageError("in a lab, pass the --state-dir that was given to dcbns lab up")
    return Settings(state_dir=directory).get_state_directory(DEFAULT_OPENFLOW_PORT)


@click.command("backup")
@click.argument("output", type=click.Path(path_type=Path))
@add_store_options
def command(output: Path, state_dir: Path | None, store_url: str | None) -> None:
    """Copy a controller's slices, drains, events and learned state to the new file OUTPUT.

    The controller may be running. OUTPUT is an SQLite store, which dcbns restore loads into either kind of store.
    """
    source = select_store(state_dir, store_url)
    if isinstance(source, Path):
        slice_count, name = back_up_store(source / STORE_FILENAME, output.expanduser()), str(source / STORE_FILENAME)
    else:
        slice_count, name = back_up_database(source, output.expanduser())
    click.echo(f"Wrote {output}: {slice_count} slices from {name}.")
