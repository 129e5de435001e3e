"""`dcbns restore`."""

from pathlib import Path

import click

from ryu_dcbns.cli.backup import add_store_options, select_store
lazy from ryu_dcbns.controller.store.backup import restore_store


@click.command("restore")
@click.argument("backup", type=click.Path(path_type=Path))
@add_store_options
@click.option("--replace", is_flag=True, help="Discard what the store holds. Without it, the store must be empty.")
def command(backup: Path, state_dir: Path | None, store_url: str | None, replace: bool) -> None:
    """Load the file BACKUP, written by dcbns backup, into an SQLite or PostgreSQL store that no controller is using."""
    slice_count, name = restore_store(backup.expanduser(), select_store(state_dir, store_url), replace=replace)
    click.echo(f"Restored {slice_count} slices from {backup} to {name}.")
