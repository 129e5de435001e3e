"""`dcbns trace`: generate a request trace, or add measured usage to one."""

import click

TRACE_KIND = click.Choice(
    ["mixed", "backbone", "paper", "tiered", "waxman", "graphs", "multisite", "multipoint", "shifting", "overbooking"]
)


@click.command("trace")
@click.argument("output", default="-")
@click.option("--network", help="Any network; its access nodes are the sources.")
@click.option("--kind", type=TRACE_KIND, help="By default the generated network's own kind, or else mixed.")
@click.option("--count", default=1000, show_default=True, help="Number of requests.")
@click.option("--load", default=1.0, show_default=True, help="Multiplies the arrival rate.")
@click.option("--seed", default=0, show_default=True)
@click.option("--requests", metavar="FILE", help="Start from this trace, in place of --network.")
@click.option("--rates", metavar="FILE", help="A CSV of measured rates, by slice id or tenant, for usage_mbps.")
@click.option("--availability", type=float, help="Of every statistical request; a generated one has 0.99.")
def command(
    output: str,
    network: str | None,
    kind: str | None,
    count: int,
    load: float,
    seed: int,
    requests: str | None,
    rates: str | None,
    availability: float | None,
) -> None:
    """Write a seeded request trace to OUTPUT (.jsonl, .yaml, .csv or .tsv), or print it.

    \b
    mixed       eMBB, uRLLC and mMTC with delay and length bounds
    backbone    the same, at a higher arrival rate
    paper       chains of 15 functions from an access node, 20 offered at a time
    tiered      the same chains with no endpoints
    waxman      chains of 2 to 10 functions with no endpoints
    graphs      random graphs of 2 to 10 functions
    multisite   2 to 5 sites, each near an edge function, and a core function
    multipoint  3 to 6 endpoints, any-to-any or hub-and-spoke
    shifting    mixed, with a load, hot spots and request mix that change
    overbooking statistical and hard connections, with their usage
    """
    from ryu_dcbns.formats import load_network, load_trace, write_trace
    from ryu_dcbns.formats.files import reject_output_over_input
    from ryu_dcbns.formats.generators import generate_trace, get_default_trace_kind
    from ryu_dcbns.formats.generators.usage import assign_tenants, set_availability
    from ryu_dcbns.formats.measured_usage import add_measured_usage
    from ryu_dcbns.formats.spreadsheet.rates import load_rates
    from ryu_dcbns.formats.traces import format_requests_as_json_lines

    if availability is not None and not 0 < availability < 1:
        raise click.UsageError(f"--availability should be above 0 and below 1, got {availability}")
    reject_output_over_input(output, filter(None, (network, requests, rates)))
    series = load_rates(rates) if rates else {}
    if requests:
        _reject_generator_options()
        trace = load_trace(requests)
    elif network:
        loaded = load_network(network)
        kind = kind or ("overbooking" if rates or availability else get_default_trace_kind(loaded))
        trace = generate_trace(loaded, kind, count, load, seed)
        trace = assign_tenants(trace, sorted(series), seed) if series else trace
    else:
        raise click.UsageError("Missing option '--network' (or '--requests', to start from a trace).")
    if (rates or availability) and all(request.availability == 1 for request in trace):
        raise click.UsageError("--rates and --availability need a trace with a request whose availability is below 1")
    trace = set_availability(trace, availability) if availability else trace
    trace = add_measured_usage(trace, series) if series else trace
    if output == "-":
        click.echo(format_requests_as_json_lines(trace).encode(), nl=False)
    else:
        write_trace(trace, output)
        requests_name = f"{kind} requests" if kind else "requests"
        click.echo(f"Wrote {output}: {len(trace)} {requests_name} over {trace[-1].arrival_s or 0:.0f} s.")


def _reject_generator_options() -> None:
    context = click.get_current_context()
    for name in ("network", "kind", "count", "load", "seed"):
        if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name} applies to a generated trace, and not with --requests")
