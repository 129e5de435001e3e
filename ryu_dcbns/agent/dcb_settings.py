"""The settings of the default policy among which its setting selector chooses."""

import math
from typing import NamedTuple

from ryu_dcbns.agent.features import FEATURE_NAMES
from ryu_dcbns.agent.prices import Weights
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.placement.problem import Floats

ENDPOINT_COLUMN, POOL_COLUMN = map(FEATURE_NAMES.index, ("price_share_endpoints", "price_share_cpu_pool"))


class Setting(NamedTuple):
    """A search strategy, a price setting and an admission threshold. Each number is a factor on the trained value."""

    name: str
    # For admission only: on the prices of the route, the endpoints and the CPU pool, and on the weight of revenue.
    route: float = 1.0
    endpoints: float = 1.0
    pool: float = 1.0
    revenue: float = 1.0
    # On the price of crossing a node at which requests start or end.
    transit: float = 1.0
    # Whether the main search minimizes the link count instead of the price.
    searches_shortest: bool = False

    def scale_weights(self, weights: Weights) -> Weights:
        return weights._replace(transit=self.transit * weights.transit)

    def compute_threshold(self, features: Floats, value: float, revenue_weight: float, penalty_share: float) -> float:
        """Return the score below which a candidate with `features` is declined. It is 0 for the trained values.

        `penalty_share` is the share of its price that is due to faulty links, which no setting scales.
        """
        endpoint_share, pool_share = features.item(ENDPOINT_COLUMN), features.item(POOL_COLUMN)
        price_factor = (
            1
            + (self.route - 1) * max(1 - endpoint_share - pool_share - penalty_share, 0.0)
            + (self.endpoints - 1) * endpoint_share
            + (self.pool - 1) * pool_share
        )
        # The value is (1 + weight * revenue) / (1 + weight).
        weighted_revenue = (1 + revenue_weight) * value - 1
        scaled_value = (1 + self.revenue * weighted_revenue) / (1 + self.revenue * revenue_weight)
        return math.log(price_factor * value / scaled_value)


# The first is the default. The order of each tuple is a stored format. Graphs have no endpoint, pool or transit prices.
GRAPH_SETTINGS = (
    Setting("balanced"),
    Setting("open", 0.1, 0.1, 0.1),
    Setting("lenient", 0.5, 0.5, 0.5),
    Setting("moderate", 0.7, 0.7, 0.7, 2.0),
    Setting("lenient-revenue", 0.3, 0.5, 1.0, 4.0),
    Setting("shortest", 0.6, 0.6, 0.6, 1.5, searches_shortest=True),
)
CHAIN_SETTINGS = (
    *GRAPH_SETTINGS,
    Setting("transit", 0.6, 0.6, 0.6, 1.5, transit=0.25),
    Setting("cpu", 1.0, 1.0, 2.0, 2.0),
    Setting("cpu-revenue", 0.6, 0.9, 2.0, 4.0),
    Setting("strict-cpu", 1.0, 1.0, 3.0, 4.0),
)


def find_setting(name: str) -> Setting | None:
    """Return `None` for `auto`, which leaves the choice to the selector."""
    settings = {"auto": None} | {setting.name: setting for setting in CHAIN_SETTINGS}
    if name not in settings:
        raise InvalidInputError(f"setting should be one of {', '.join(settings)}, got {name!r}")
    return settings[name]
