"""Networks with several hosts on one switch."""

from ryu_dcbns.model.network import Network
from tests.support.harness import build_network


def build_site_network(links, nodes, servers=""):
    """Put host `hN` on the Nth of `nodes` and then of `servers`. `links` are as for `build_network`."""
    roles = ["user"] * len(nodes) + ["server"] * len(servers)
    hosts = [
        {"id": f"h{index}", "node": node, "ip": f"10.0.0.{index + 1}", "role": roles[index]}
        for index, node in enumerate(nodes + servers)
    ]
    return Network.parse(build_network(links).model_dump(exclude_none=True) | {"hosts": hosts})
