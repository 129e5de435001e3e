"""A running network function (VNF), and how it attaches to its switch."""

from typing import NamedTuple

# Host and link ports are never given a name with "+".
PORT_NAME_PREFIX = "vnf+"
# The top of the range in which Open vSwitch accepts a requested port number.
PORT_NUMBERS = range(0xF000, 0xFF00)


class FunctionInstance(NamedTuple):
    """A frame that the switch sends to one of `ports` is dropped or returns from the other. Port 0 faces the source."""

    id: str
    # In the function catalog.
    name: str
    node: str
    cpu: float
    dpid: int
    ports: tuple[int, int]


def is_function_port(port_name: str) -> bool:
    return port_name.startswith(PORT_NAME_PREFIX)
