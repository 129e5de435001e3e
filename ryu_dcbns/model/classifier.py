"""What selects a slice's traffic: its endpoints, and the match on packet headers."""

from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_interface, ip_network
from operator import is_none
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, SerializeAsAny, Tag, model_validator

from ryu_dcbns.model.schema import NOT_BOOLEAN, UNION_TAGS, Name, Schema, accept_spellings

IP_PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "sctp": 132}

_PROTOCOL_SPELLINGS = {spelling: name for name, number in IP_PROTOCOLS.items() for spelling in (name, str(number))}
_EXACT_FIELDS = ("protocol", "source_port", "destination_port", "dscp")
_SCALAR_TAG, _OBJECT_TAG = UNION_TAGS


@lru_cache(maxsize=4096)
def parse_prefix(prefix: str) -> IPv4Network | IPv6Network:
    return ip_network(prefix)


def _normalize_prefix(text: str) -> str:
    try:
        interface = ip_interface(text)
    except ValueError:
        interface = None
    if interface is None or "%" in text:
        raise ValueError("should be an IPv4 or IPv6 prefix, such as 10.45.0.0/16")
    if interface.ip != interface.network.network_address:
        raise ValueError(f"has host bits set; its subnet is {interface.network}")
    return str(interface.network)


TransportPort = Annotated[int, Field(ge=1, le=65535), NOT_BOOLEAN]
Prefix = Annotated[str, Field(max_length=60), AfterValidator(_normalize_prefix)]


class VlanEndpoint(Schema):
    """Every frame with one VLAN tag at one switch port."""

    node: Name
    port: Annotated[int, Field(ge=1, le=0xFFFFFF00), NOT_BOOLEAN] = Field(description="The OpenFlow port number")
    vlan: Annotated[int, Field(ge=1, le=4094), NOT_BOOLEAN]

    def __str__(self) -> str:
        return f"{self.node}:{self.port}.{self.vlan}"


def _get_endpoint_tag(value: object) -> str:
    return _SCALAR_TAG if type(value) is str or not isinstance(value, dict | VlanEndpoint) else _OBJECT_TAG


# A host's IP, MAC or name, a node id, or a VLAN at a port.
RequestEndpoint = Annotated[
    Annotated[Name, Tag(_SCALAR_TAG)] | Annotated[VlanEndpoint, Tag(_OBJECT_TAG)],
    Discriminator(_get_endpoint_tag),
    # Saves calling the discriminator again for each stored slice.
    SerializeAsAny(),
]


class TrafficMatch(Schema):
    """Narrows a slice's traffic. Ports and prefixes are as the source sends them; replies have them swapped."""

    protocol: Annotated[Literal["icmp", "tcp", "udp", "sctp"], accept_spellings(_PROTOCOL_SPELLINGS)] | None = None
    source_port: TransportPort | None = None
    destination_port: TransportPort | None = None
    dscp: Annotated[int, Field(ge=0, le=63), NOT_BOOLEAN] | None = None
    source_prefix: Prefix | None = Field(None, exclude_if=is_none, description="IPv4 or IPv6, behind the source")
    destination_prefix: Prefix | None = Field(None, exclude_if=is_none, description="Behind the destination")

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if (self.source_port or self.destination_port) and self.protocol in (None, "icmp"):
            raise ValueError("a port needs protocol tcp, udp or sctp")
        source, destination = self.source_prefix, self.destination_prefix
        if source and destination and (":" in source) != (":" in destination):
            raise ValueError("source_prefix and destination_prefix should both be IPv4 or both be IPv6")
        return self

    @property
    def ip_version(self) -> int | None:
        """That of its prefixes, or `None` without any."""
        prefix = self.source_prefix or self.destination_prefix
        return parse_prefix(prefix).version if prefix else None

    def reversed(self) -> Self:
        ports = {"source_port": self.destination_port, "destination_port": self.source_port}
        prefixes = {"source_prefix": self.destination_prefix, "destination_prefix": self.source_prefix}
        return self.model_copy(update=ports | prefixes)

    def overlaps(self, other: Self) -> bool:
        """Whether some packet matches both."""
        if {self.ip_version, other.ip_version} == {4, 6}:
            return False
        pairs = ((getattr(self, field), getattr(other, field)) for field in _EXACT_FIELDS)
        return all(value is None or other_value in (None, value) for value, other_value in pairs) and all(
            _covers_prefix(prefix, other_prefix) or _covers_prefix(other_prefix, prefix)
            for prefix, other_prefix in self._pair_prefixes(other)
        )

    def contains(self, other: Self) -> bool:
        """Whether every packet that matches `other` matches this one. An absent prefix covers every address."""
        return all(getattr(self, field) in (None, getattr(other, field)) for field in _EXACT_FIELDS) and all(
            _covers_prefix(*pair) for pair in self._pair_prefixes(other)
        )

    def _pair_prefixes(self, other: Self) -> tuple[tuple[str | None, str | None], ...]:
        return (self.source_prefix, other.source_prefix), (self.destination_prefix, other.destination_prefix)


def _covers_prefix(outer: str | None, inner: str | None) -> bool:
    if outer is None or inner is None:
        return outer is None
    outer_network, inner_network = parse_prefix(outer), parse_prefix(inner)
    return inner_network.network_address in outer_network and outer_network.prefixlen <= inner_network.prefixlen
