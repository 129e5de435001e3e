"""Service level objectives and expectations, with templates and overrides resolved."""

import math
from typing import NamedTuple

from ryu_dcbns.formats.ietf.yang import YangNode, strip_module_prefix
from ryu_dcbns.formats.profiles import PROFILES
from ryu_dcbns.model.units import to_mbps, to_ms

MAX_TEMPLATE_CHAIN = 16
# The model's mtu is a layer 2 length: a 1,500-byte IP packet, the Ethernet header and the frame check sequence.
MAX_MTU = 1500 + 14 + 4
_BANDWIDTHS = ("one-way-bandwidth", "two-way-bandwidth")
# Both directions take one route, so a round trip is two one-way delays. A maximum bounds every percentile too.
_RTT_FACTORS = {
    "one-way-delay-maximum": 2,
    "one-way-delay-percentile": 2,
    "two-way-delay-maximum": 1,
    "two-way-delay-percentile": 1,
}
# `max_loss` applies to each direction, so a round trip loses at most twice as much.
_LOSS_FACTORS = {"one-way-packet-loss": 1, "two-way-packet-loss": 0.5}
_PERCENT_UNITS = ("percentage", "percent", "%")


class ServiceFunction(NamedTuple):
    name: str
    cpu: float | None


class Objectives(NamedTuple):
    """`bounds` has Mbit/s, round-trip ms or a loss ratio by metric. `None` removes an inherited bound."""

    bounds: dict[str, float | None]
    profile: str | None = None
    functions: tuple[ServiceFunction, ...] = ()

    def merge_overrides(self, other: Objectives) -> Objectives:
        return Objectives(self.bounds | other.bounds, other.profile or self.profile, other.functions or self.functions)

    @property
    def bandwidth_mbps(self) -> float | None:
        return max((bound for metric in _BANDWIDTHS if (bound := self.bounds.get(metric))), default=None)

    @property
    def max_rtt_ms(self) -> float | None:
        return min((bound for metric in _RTT_FACTORS if (bound := self.bounds.get(metric))), default=None)

    @property
    def max_loss(self) -> float | None:
        return min((bound for metric in _LOSS_FACTORS if (bound := self.bounds.get(metric))), default=None)


class Templates:
    """The SLO/SLE templates of a document. A template is validated only when a service uses it."""

    def __init__(self, services: YangNode) -> None:
        self._template_nodes = services.get_container("slo-sle-templates").get_entries("slo-sle-template")
        unused = set(self._template_nodes.values())
        services.context.visited_nodes[:] = [
            yang_node for yang_node in services.context.visited_nodes if yang_node not in unused
        ]
        self._resolved: dict[str, Objectives] = {}

    def resolve_template(self, name: str, referrer: YangNode, depth: int = 0) -> Objectives:
        if name not in self._template_nodes:
            if name.lower() not in PROFILES:
                referrer.raise_error(
                    f"template {name[:100]!r} is not in the document, nor one of {', '.join(PROFILES)}"
                )
            return Objectives({}, name.lower())
        if name not in self._resolved:
            template = self._template_nodes[name]
            if depth > MAX_TEMPLATE_CHAIN:
                template.raise_error(
                    f"template-ref forms a cycle, or a chain of more than {MAX_TEMPLATE_CHAIN} templates"
                )
            template.context.visited_nodes.append(template)
            base = template.get_value("template-ref")
            inherited = self.resolve_template(base, template, depth + 1) if base else Objectives({})
            self._resolved[name] = inherited.merge_overrides(_read_policy(template))
        return self._resolved[name]

    def resolve_objectives(self, yang_node: YangNode, inherited: Objectives) -> Objectives:
        """Return the objectives of `yang_node`. Except with full-override, it keeps the `inherited` bounds it omits."""
        override = strip_module_prefix(yang_node.get_value("service-slo-sle-policy-override") or "partial-override")
        if override not in ("full-override", "partial-override"):
            yang_node.reject(f"service-slo-sle-policy-override {override[:100]}")
        template = yang_node.get_value("slo-sle-template")
        if override == "full-override" and (template or "service-slo-sle-policy" in yang_node):
            inherited = Objectives({})
        if template:
            inherited = inherited.merge_overrides(self.resolve_template(template, yang_node))
        return inherited.merge_overrides(_read_policy(yang_node.get_container("service-slo-sle-policy")))


def check_mtu(yang_node: YangNode) -> None:
    if (mtu := yang_node.get_value("mtu")) and _parse_amount(yang_node, "mtu", mtu) > MAX_MTU:
        yang_node.reject(f"mtu {mtu}", f"at most {MAX_MTU} is carried")


def _read_policy(policy: YangNode) -> Objectives:
    objectives, expectations = policy.get_container("slo-policy"), policy.get_container("sle-policy")
    check_mtu(objectives)
    for isolation in map(strip_module_prefix, expectations.get_values("isolation")):
        if isolation != "traffic-isolation":
            expectations.reject(f"isolation {isolation[:100]}")
    for security in map(strip_module_prefix, expectations.get_values("security")):
        expectations.reject(f"security {security[:100]}")
    constraints = expectations.get_container("path-constraints")
    constraints.get_container("diversity")
    bounds = {
        metric: _parse_bound(metric, entry)
        for metric, entry in objectives.get_entries("metric-bound", "metric-type").items()
    }
    functions = tuple(
        ServiceFunction(name, _parse_amount(entry, "cpu", cpu) if (cpu := entry.get_value("cpu")) else None)
        for name, entry in constraints.get_container("service-functions").get_entries("service-function").items()
    )
    return Objectives(bounds, None, functions)


def _parse_amount(yang_node: YangNode, key: str, text: str) -> float:
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        yang_node.raise_error(f"{key} should be a number, 0 or more, not {text[:60]!r}")
    return amount


def _parse_loss(entry: YangNode) -> float:
    # The model's `bound` is an integer, so TeraFlowSDN puts a fraction of a percent in `percentile-value` instead.
    key = "bound" if "bound" in entry or "percentile-value" not in entry else "percentile-value"
    percentage = _parse_amount(entry, key, entry.require_value(key))
    if percentage and (unit := entry.require_value("metric-unit")).lower() not in _PERCENT_UNITS:
        entry.raise_error(f"metric-unit should be percentage, not {unit[:60]!r}")
    if percentage > 100:
        entry.raise_error(f"{key} is {percentage:g}%, which is more than 100%")
    return percentage / 100


def _parse_bound(metric: str, entry: YangNode) -> float | None:
    entry.ignore_keys("metric-unit", "percentile-value")
    if metric in _LOSS_FACTORS:
        return _parse_loss(entry) * _LOSS_FACTORS[metric] or None
    if metric not in (*_BANDWIDTHS, *_RTT_FACTORS):
        if _parse_amount(entry, "bound", entry.get_value("bound") or "1") != 0:
            entry.reject("the bound", "only bandwidth, delay and loss are bounded")
        return None
    amount = _parse_amount(entry, "bound", entry.require_value("bound"))
    if amount == 0:
        if metric in _BANDWIDTHS:
            entry.reject("the bound 0", "it means unbounded, but a slice is capped at its bandwidth")
        return None
    try:
        unit = entry.require_value("metric-unit")
        bound = to_mbps(amount, unit) if metric in _BANDWIDTHS else to_ms(amount, unit) * _RTT_FACTORS[metric]
    except ValueError as error:
        entry.raise_error(f"metric-unit {error}")
    return bound or entry.raise_error("the bound is too small")
