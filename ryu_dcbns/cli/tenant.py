"""`dcbns tenant`."""

import secrets
from pathlib import Path
from typing import Any

import click

from ryu_dcbns.cli.connect import pass_client
from ryu_dcbns.cli.output import json_option, print_json, print_table
from ryu_dcbns.client import Client
from ryu_dcbns.formats.tenants import append_tenant
from ryu_dcbns.model.tenant import Tenant, hash_token

TOKEN_BYTES = 32


@click.group("tenant")
def command() -> None:
    """Add tenants and tokens, and show quotas."""


@command.command("add")
@click.argument("name")
@click.option(
    "--file",
    "path",
    type=click.Path(path_type=Path),
    envvar="DCBNS_TENANTS",
    required=True,
    help="The tenants file, which is created if necessary.  [default: $DCBNS_TENANTS]",
)
@click.option("--bandwidth", "--bandwidth-mbps", "bandwidth_mbps", type=float, help="Quota of bandwidth, in Mbit/s.")
@click.option("--cpu", type=float, help="Quota of cores.")
@click.option("--slices", type=int, help="Quota of slices.")
@click.option("--max-priority", type=int, default=0, show_default=True, help="The highest priority of its slices.")
@click.option("--may-preempt", is_flag=True, help="Let it preempt slices of lower priority.")
@click.option("--endpoint", "endpoints", multiple=True, help="A host, prefix or node that it may use.  [default: all]")
@click.option("--any-server", is_flag=True, help="With --endpoint, also allow a server that the agent selects.")
def add_tenant(name: str, path: Path, endpoints: tuple[str, ...], **fields: Any) -> None:
    """Add tenant NAME to the tenants file, and print its token. The file holds only the token's hash."""
    token, quota = _generate_token(), {field: fields.pop(field) for field in ("bandwidth_mbps", "cpu", "slices")}
    fields |= {"name": name, "token_sha256": hash_token(token), "quota": quota, "endpoints": endpoints or None}
    append_tenant(path, Tenant.parse(fields))
    click.echo(f"Added {name} to {path}. Send SIGHUP to a running controller. The token is shown only once:", err=True)
    click.echo(token)


@command.command("token")
def print_token() -> None:
    """Print a new token and its hash. To replace a tenant's token, put the hash in the tenants file."""
    click.echo(f"token: {(token := _generate_token())}\ntoken_sha256: {hash_token(token)}")


@command.command("list")
@json_option
@pass_client
def list_tenants(client: Client, as_json: bool) -> None:
    """Show the tenants of a running controller, each with its usage and quota."""
    document = client.get("/v1/tenants")
    if as_json:
        print_json(document)
        return
    rows = [
        (
            tenant["name"],
            *(_format_usage(tenant, field) for field in ("slices", "bandwidth_mbps", "cpu")),
            tenant["max_priority"],
            "yes" if tenant["may_preempt"] else "no",
            "all" if tenant["endpoints"] is None else " ".join(tenant["endpoints"]) or "none",
        )
        for tenant in document["tenants"]
    ]
    print_table(("TENANT", "SLICES", "MBIT/S", "CPU", "MAX PRIORITY", "PREEMPT", "ENDPOINTS"), rows)


def _generate_token() -> str:
    return f"dcbns_{secrets.token_urlsafe(TOKEN_BYTES)}"


def _format_usage(tenant: dict[str, Any], field: str) -> str:
    used, limit = tenant["usage"][field], tenant["quota"][field]
    return f"{used:.10g}" if limit is None else f"{used:.10g} of {limit:.10g}"
