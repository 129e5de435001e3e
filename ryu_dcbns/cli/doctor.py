"""`dcbns doctor`."""

import sys
from collections.abc import Iterator

import click

from ryu_dcbns.cli.connect import pass_client
from ryu_dcbns.cli.output import json_option, print_json
from ryu_dcbns.client import Client
from ryu_dcbns.model.errors import DcbnsError

MAX_LISTED_NAMES = 8
_SWITCH_REMEDIES = {
    "duplicate dpid": "give each switch its own dpid; Mininet derives it from the first number in the switch's name",
    "matches no node": "set the id or dpid of those nodes to the switches', or remove them from the network file",
    "OpenFlow 1.3": "on Open vSwitch: ovs-vsctl set bridge BRIDGE protocols=OpenFlow13",
    "meter": "use Open vSwitch 2.10 on Linux 4.15 or later, or datapath_type=netdev; on hardware, enable metering",
    "table": "give the switch's OpenFlow pipeline at least seven tables, with free entries",
}


@click.command("doctor")
@json_option
@pass_client
def command(client: Client, as_json: bool) -> None:
    """Check this machine and each connected switch, and print a remedy for each problem. Exits 1 if there is one."""
    from mininet_topos.machine_checks import Finding, check_machine

    findings = [*check_machine(), *(Finding(*each) for each in _check_controller(client))]
    if as_json:
        print_json({"findings": [each._replace(remedy="" if each.ok else each.remedy)._asdict() for each in findings]})
    else:
        for each in findings:
            click.echo(f"{'ok  ' if each.ok else 'FIX '} {each.subject}: {each.detail}")
            if each.remedy and not each.ok:
                click.echo(f"       {each.remedy}")
    sys.exit(not all(each.ok for each in findings))


def _check_controller(client: Client) -> Iterator[tuple[str, bool, str, str]]:
    try:
        switches, network = client.get("/v1/switches")["switches"], client.get("/v1/network")
    except DcbnsError as error:
        yield "controller", True, f"switches were not checked: {error}", ""
        return
    usable = [each for each in switches if each["usable"]]
    remedy = "" if switches else "set the controller of each switch: ovs-vsctl set-controller BRIDGE tcp:ADDRESS:6653"
    yield (
        "switches",
        bool(switches),
        f"{len(usable)} of {len(switches)} connected to {client.url} can carry slices",
        remedy,
    )
    for switch in switches:
        if problem := switch["problem"]:
            remedy = next(
                (text for cause, text in _SWITCH_REMEDIES.items() if cause in problem), "see the controller's log"
            )
            yield f"switch {switch['name']}", False, problem, remedy
    if usable:
        minimum = {field: min(each[field] for each in usable) for field in ("tables", "meters")}
        yield "OpenFlow", True, f"1.3, with at least {minimum['tables']} tables and {minimum['meters']} meters", ""
    without_failover = [each["name"] for each in usable if not each["failover_groups"]]
    yield _build_list_finding(
        "groups",
        without_failover,
        "switches without fast-failover groups",
        "protected slices avoid them; others are unaffected",
    )
    for collection, field, description in (("edges", "bandwidth_mbps", "links"), ("nodes", "cpu", "nodes")):
        assumed = [each["id"] for each in network[collection] if field in each["assumed"]]
        remedy = f"state {field} for them in a network file, and start the controller with DCBNS_NETWORK=FILE"
        yield _build_list_finding(description, assumed, f"{description} without a stated capacity", remedy)


def _build_list_finding(subject: str, names: list[str], description: str, remedy: str) -> tuple[str, bool, str, str]:
    listed_names = ", ".join(names[:MAX_LISTED_NAMES]) + (", ..." if len(names) > MAX_LISTED_NAMES else "")
    return subject, not names, f"{len(names)} {description}: {listed_names}" if names else f"no {description}", remedy
