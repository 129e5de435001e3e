"""The options that spell a slice request, and the same spelling for the fields that the API's errors name."""

import re
from collections.abc import Callable
from typing import Any
lazy from datetime import datetime, timedelta

import click

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]

MATCH_FIELDS = ("protocol", "source_port", "destination_port", "dscp", "source_prefix", "destination_prefix")
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _split_names(values: tuple[str, ...]) -> list[str] | None:
    """A repeated option is not split, so that its names may contain commas."""
    return [name.strip() for name in (values[0].split(",") if len(values) == 1 else values)] or None


def _parse_endpoint(text: str | None) -> object:
    if vlan := text and re.fullmatch(r"(?P<node>.+):(?P<port>\d+)\.(?P<vlan>\d+)", text):
        return vlan.groupdict()
    return text


def _parse_endpoints(values: tuple[str, ...]) -> list[object] | None:
    return list(map(_parse_endpoint, _split_names(values) or ())) or None


def _parse_cores(values: tuple[str, ...]) -> float | list[float] | None:
    cores = [float(part) for value in values for part in value.split(",")]
    return cores[0] if len(cores) == 1 else cores or None


def _parse_functions(values: tuple[str, ...]) -> int | list[str] | None:
    return int(values[0]) if len(values) == 1 and re.fullmatch(r"-?\d+", values[0]) else _split_names(values)


def _parse_ratio(text: str | None) -> float | None:
    return None if text is None else round(float(text.removesuffix("%")) / (100 if text.endswith("%") else 1), 12)


def parse_time(text: str | None) -> str | None:
    """Return in RFC 3339 an ISO 8601 time, which is local unless it has an offset, or an offset from now."""
    if offset := text and re.fullmatch(r"([+-]\d+(?:\.\d+)?)([smhd])", text):
        time = datetime.now().astimezone() + timedelta(seconds=float(offset[1]) * _SECONDS_BY_UNIT[offset[2]])
        return time.isoformat()
    return None if text is None else datetime.fromisoformat(text).astimezone().isoformat()


def make_parsed_option(*names: str, parse: Callable[[Any], object], expected: str = "", **attributes: Any) -> Decorator:
    def parse_value(context: click.Context, parameter: click.Parameter, value: object) -> object:
        try:
            return parse(value)
        except ValueError, OverflowError:
            raise click.BadParameter(f"expected {expected}") from None

    return click.option(*names, callback=parse_value, **attributes)


def _make_list_option(
    *names: str, parse: Callable[[Any], object] = _split_names, metavar: str = "NAME,...", **attributes: Any
) -> Decorator:
    return make_parsed_option(*names, parse=parse, multiple=True, metavar=metavar, **attributes)


def _make_ratio_option(name: str, help: str) -> Decorator:
    expected = "a ratio such as 0.99, or a percentage such as 99%"
    return make_parsed_option(name, parse=_parse_ratio, expected=expected, metavar="RATIO", help=help)


def _combine_options(*options: Decorator) -> Decorator:
    def add_options(function: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            function = option(function)
        return function

    return add_options


# The options that both `create` and `update` accept.
mutable_options = _combine_options(
    click.option("--bandwidth", "--bandwidth-mbps", "bandwidth_mbps", type=float, help="Mbit/s, per direction."),
    click.option(
        "--reverse-bandwidth",
        "--reverse-bandwidth-mbps",
        "reverse_bandwidth_mbps",
        type=float,
        help="Mbit/s towards the source, if different.",
    ),
    _make_list_option(
        "--cpu",
        parse=_parse_cores,
        expected="a number, or a comma-separated list such as 2,4",
        metavar="CORES,...",
        help="Cores per VNF: 2, or 2,4,1.",
    ),
    click.option("--max-rtt", "--max-rtt-ms", "max_rtt_ms", type=float, help="Maximum round-trip time, in ms."),
    click.option("--max-links", type=int, help="Maximum number of links in the route."),
    _make_ratio_option("--max-loss", "Packet loss above which the SLA is violated.  [default: 1%]"),
    _make_ratio_option("--availability", "Below 1 or 100%, the slice is statistical, and may be overbooked."),
    make_parsed_option(
        "--start-at",
        parse=parse_time,
        expected="a time such as 2030-05-01T09:00, or an offset such as +90m",
        metavar="TIME",
        help="Book ahead: 2030-05-01T09:00 (local), RFC 3339, or +90m.",
    ),
    click.option("--lifetime", "--lifetime-s", "lifetime_s", type=float, help="Seconds from its start to release."),
    click.option("--priority", type=int, help="Higher priorities are rerouted first after a failure."),
    click.option("--preempt/--no-preempt", default=None, help="May preempt slices of lower priority."),
    click.option("--protected/--no-protected", default=None, help="Reserve a backup route."),
    _make_list_option("--via", help="Nodes to pass, in order."),
    _make_list_option("--avoid", help="Nodes and links to stay off."),
    click.option("--disjoint-from", metavar="ID", help="A slice with which to share no link."),
)

creation_options = _combine_options(
    click.option("--type", help="embb, urllc or mmtc. Its profile supplies the defaults."),
    make_parsed_option(
        "--source", parse=_parse_endpoint, help="A host's name, IP or MAC; a node; or a VLAN, as NODE:PORT.VLAN."
    ),
    make_parsed_option(
        "--destination", parse=_parse_endpoint, help="As --source. By default the agent picks a server."
    ),
    _make_list_option("--endpoints", parse=_parse_endpoints, help="The sites of a multipoint slice."),
    click.option(
        "--connectivity",
        type=click.Choice(["any-to-any", "hub-and-spoke"]),
        help="Of --endpoints; a hub is listed first.  [default: any-to-any]",
    ),
    _make_list_option(
        "--functions", parse=_parse_functions, help="The catalog's VNFs to run, in order; or a number to reserve."
    ),
    mutable_options,
    click.option("--id", help="The slice's id. With one, repeating the request is idempotent."),
    click.option("--tenant", help="The owner. With a tenant's token, that tenant."),
    click.option("--protocol", help="Match only tcp, udp, sctp or icmp."),
    click.option("--source-port", type=int, help="Match only traffic from this port."),
    click.option("--destination-port", type=int, help="Match only traffic to this port."),
    click.option("--dscp", type=int, help="Match only traffic with this DSCP."),
    click.option("--source-prefix", metavar="PREFIX", help="Match this IPv4 or IPv6 prefix behind the source."),
    click.option("--destination-prefix", metavar="PREFIX", help="Match this prefix behind the destination."),
    click.option("--direct/--no-direct", default=None, help="Also carry traffic between the hosts' own addresses."),
)


def drop_unset(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def build_request(options: dict[str, Any]) -> dict[str, Any]:
    match = drop_unset({field: options[field] for field in MATCH_FIELDS})
    fields = {name: value for name, value in options.items() if name not in MATCH_FIELDS}
    return drop_unset(fields | {"match": match or None})


def respell_error(error: dict[str, Any], context: click.Context) -> str:
    """Return the message of the API's `error`, with the options of the running command in place of field names."""
    options = {option.name: option.opts[0] for option in context.command.params if isinstance(option, click.Option)}
    message = error["error"].partition("; it would fit with ")[0]
    message = message.replace('request "direct": false', "give --no-direct")
    message = message.replace('"match"', "--protocol, a port, a prefix or --dscp")
    # A quoted value is the user's. A field without an underscore is also an English word, except before a colon.
    pattern = r"(?<!\w)'[^']*'|(?<![\w.:-])(?:match\.)?(?P<field>[a-z]+(?:_[a-z]+)+(?![\w-])|[a-z]+(?=: ))"
    message = re.sub(
        pattern,
        lambda word: options.get(word["field"], word[0]) if "_" in word[0] or word.start() == 0 else word[0],
        message,
    )
    suggestions = [
        _format_suggestion(options.get(field, field), value, context.params.get(field))
        for field, value in error.get("would_fit", {}).items()
    ]
    return message + (f"; it would fit with {', or '.join(suggestions)}" if suggestions else "")


def _format_suggestion(option: str, value: float | str, given: object) -> str:
    if option == "--protected":
        return "--no-protected"
    if isinstance(value, str):
        return f"{option} {value}"
    # Only the VNFs that ask for more than the suggested cores need to shrink.
    values = [min(cores, value) for cores in given] if isinstance(given, list) else [value]
    return f"{option} {','.join(f'{each:.10g}' for each in values)}"
