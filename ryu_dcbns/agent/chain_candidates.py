"""Turns the results of chain searches into candidates: removes duplicates, adds backups, and retries more widely."""

from collections.abc import Callable

from ryu_dcbns.agent.policy import MAX_CANDIDATES
from ryu_dcbns.placement.backup import add_backups, find_bridges
from ryu_dcbns.placement.chain_search import Beam, ChainSearch
from ryu_dcbns.placement.problem import Ints, Problem
from ryu_dcbns.placement.routes import Routes

# The kind of each search, and the rows that it found.
type SearchResults = list[tuple[str, Ints]]
type SearchFunction = Callable[[ChainSearch], SearchResults]

_MAX_PROTECTED_CANDIDATES = 3
# The fallback search's beam width is this divided by the number of functions.
_FALLBACK_BUDGET = 256


def find_routes(problem: Problem, run_search: SearchFunction, protected: bool, use_fallback: bool = True) -> Routes:
    """If `run_search` yields no route and `use_fallback` is set, slower and wider searches follow."""

    def search_routes(problem: Problem) -> Routes:
        return Routes.merge_results(problem, run_search(ChainSearch(problem)))

    return complete_routes(problem, search_routes(problem), search_routes, protected, use_fallback)


def complete_routes(
    problem: Problem,
    routes: Routes,
    search_routes: Callable[[Problem], Routes],
    protected: bool,
    use_fallback: bool = True,
) -> Routes:
    """As `find_routes`, given `routes`, the result of `search_routes(problem)`."""
    routes = _apply_fallback(problem, routes, protected, use_fallback)
    if protected and not routes and (unprotectable_links := find_bridges(problem)):
        problem = problem.exclude_links(unprotectable_links)
        return _apply_fallback(problem, search_routes(problem), protected, use_fallback)
    return routes


def _apply_fallback(problem: Problem, routes: Routes, protected: bool, use_fallback: bool) -> Routes:
    if protected:
        routes = add_backups(problem, routes, _MAX_PROTECTED_CANDIDATES)
    if routes.kinds or not use_fallback:
        return routes
    routes = Routes.merge_results(problem, _run_fallback_search(ChainSearch(problem)))
    return _apply_fallback(problem, routes, protected, use_fallback=False)


def _run_fallback_search(search: ChainSearch) -> SearchResults:
    beam = Beam(_FALLBACK_BUDGET // max(len(search.problem.cpu), 1), 4, MAX_CANDIDATES // 2, keep_pareto_labels=True)
    return [("shortest", search.find_shortest(beam)), ("fastest", search.find_fastest(beam))]
