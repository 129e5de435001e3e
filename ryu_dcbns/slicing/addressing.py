"""Which slice owns which address."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from ipaddress import IPv4Network
from itertools import islice

from ryu_dcbns.model.connection import Endpoint, list_link_groups
from ryu_dcbns.model.decision import AdmissionRejectedError, Rejection
from ryu_dcbns.model.slice import Slice

MAX_SLICES = 50_000
MAX_OVERLAP_TRIALS = 256

type OnLinkAddresses = Mapping[str, Collection[int]]


class AddressRegistry:
    """A slice is registered from before it is installed until after it is removed."""

    def __init__(self, pool: IPv4Network) -> None:
        self._pool, self._pool_numbers = pool, range(int(pool[1]), int(pool[-1]))
        # A released address is reused as late as possible, since hosts may still send to it.
        self._next_index = 0
        self._addresses: set[str] = set()
        self._addresses_by_slice: dict[str, tuple[str, ...]] = {}

    def assign_addresses(
        self, slice_: Slice, on_link_addresses: OnLinkAddresses, previous: Slice | None = None
    ) -> Slice:
        """Give a new slice its address, and a graph one for each connection that `previous` does not have."""
        if previous is None and len(self._addresses_by_slice) >= MAX_SLICES:
            raise _build_error(f"the controller holds its limit of {MAX_SLICES} slices")
        spec, hosts = slice_.spec, slice_.hosts
        if not (spec.request.links and hosts):
            if previous:
                return slice_
            is_optional = (
                bool(on_link_addresses)
                and spec.request.direct
                and (slice_.carries_direct_traffic or bool(spec.request.endpoints))
            )
            return slice_.replace(address=self._find_unused_address(hosts.values(), on_link_addresses, is_optional, ()))
        kept: defaultdict[frozenset[str], list[str]] = defaultdict(list)
        if previous and previous.link_addresses:
            for link_indices, members, _ in reversed(list_link_groups(previous.spec)):
                kept[frozenset([each.node_id for each in members])].append(previous.link_addresses[link_indices[0]])
        addresses = [""] * len(spec.links)
        for link_indices, members, _ in list_link_groups(spec):
            node_ids = frozenset([member.node_id for member in members])
            if kept[node_ids]:
                address = kept[node_ids].pop()
            else:
                is_direct = spec.request.direct and node_ids <= spec.endpoints.keys()
                ends = [hosts[member.node_id] for member in members if member.node_id in hosts]
                address = self._find_unused_address(ends, on_link_addresses, is_direct, addresses)
            for index in link_indices:
                addresses[index] = address
        return slice_.replace(address=slice_.address or addresses[0], link_addresses=tuple(addresses))

    def register_slice(self, slice_: Slice) -> None:
        """Add one version's addresses to those that its id has."""
        addresses = (slice_.address, *slice_.link_addresses, *self._addresses_by_slice.get(slice_.id, ()))
        self._addresses_by_slice[slice_.id] = addresses
        self._addresses.update(addresses)

    def unregister_slice(self, slice_id: str) -> None:
        self._addresses.difference_update(self._addresses_by_slice.pop(slice_id))

    def _find_unused_address(
        self, hosts: Iterable[Endpoint], on_link_addresses: OnLinkAddresses, is_optional: bool, taken: Collection[str]
    ) -> str:
        """Return an address that `hosts` can reach: from the pool or, if one has no route to it, from its subnet.

        A connection that carries its ends' own traffic can do without one, so there it `is_optional`.
        """
        if unrouted := on_link_addresses and [host for host in hosts if host.ip in on_link_addresses]:
            first, *others = (on_link_addresses[host.ip] for host in unrouted)
            # The subnets may be large, so their first few addresses show whether they overlap.
            is_shared = not others or any(number in others[0] for number in islice(first, MAX_OVERLAP_TRIALS))
            for number in first if is_shared else ():
                address = _format_address(number)
                if address not in self._addresses and address not in taken and all(number in each for each in others):
                    return address
            if not is_optional:
                names = " and ".join(host.name for host in unrouted)
                reason = f"no unused address is on-link for {names}; add a route to the address pool {self._pool}"
                raise _build_error(reason)
        for _ in self._pool_numbers:
            number = self._pool_numbers[self._next_index]
            self._next_index = (self._next_index + 1) % len(self._pool_numbers)
            if (address := _format_address(number)) not in self._addresses and address not in taken:
                return address
        raise _build_error(f"every address of the pool {self._pool} is in use")


def _format_address(number: int) -> str:
    return f"{number >> 24}.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"


def _build_error(reason: str) -> AdmissionRejectedError:
    return AdmissionRejectedError(Rejection(reason=reason, constraint="id"))
