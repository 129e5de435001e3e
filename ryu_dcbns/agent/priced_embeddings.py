"""The default policy's candidates for a graph or multipoint request."""

import numpy as np

from ryu_dcbns.agent.policy import Offer
from ryu_dcbns.agent.priced_routes import FAULTY_LINK_SURCHARGE, LINK_COUNT_SURCHARGE, PRICED_CANDIDATE_COUNT
from ryu_dcbns.placement.graph_candidate import GraphCandidate, measure_embedding
from ryu_dcbns.placement.graph_pricing import compute_prices
from ryu_dcbns.placement.problem import Floats
from ryu_dcbns.placement.solvers.graph_search import find_graph_embeddings


def search_embeddings(
    offer: Offer, open_links: list[int], failure_scores: Floats, is_shortest: bool
) -> list[GraphCandidate]:
    """Avoid `open_links` if any embedding can, and otherwise surcharge each link by its failure score.

    With `is_shortest`, which excludes `open_links`, every link has the same surcharge.
    """
    residual, demand = offer.residual, offer.demand
    prices = compute_prices(residual, demand)

    def search_with_surcharge(surcharge: Floats | float) -> list[GraphCandidate]:
        surcharged = prices._replace(link_prices=prices.link_prices + surcharge)
        return find_graph_embeddings(residual, demand, count=PRICED_CANDIDATE_COUNT, prices=surcharged)

    if not open_links and not is_shortest:
        return find_graph_embeddings(residual, demand, count=PRICED_CANDIDATE_COUNT, prices=prices)
    if open_links:
        exclusion = np.zeros_like(failure_scores)
        exclusion[open_links] = np.inf
        if candidates := search_with_surcharge(exclusion):
            return candidates
    is_usable = np.isfinite(prices.link_prices) & (residual.free_mbps > 0)
    mean_price = prices.link_prices[is_usable].sum() / max(int(is_usable.sum()), 1)
    factors = FAULTY_LINK_SURCHARGE * failure_scores if open_links else LINK_COUNT_SURCHARGE
    candidates = search_with_surcharge(mean_price * factors)
    return [measure_embedding(residual, demand.spec, each.build_embedding(), prices) for each in candidates]
