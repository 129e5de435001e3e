import math

import numpy as np
import pytest

from ryu_dcbns.agent.dcb_settings import CHAIN_SETTINGS, ENDPOINT_COLUMN, GRAPH_SETTINGS, POOL_COLUMN, Setting
from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.agent.features import FEATURE_COUNT
from ryu_dcbns.agent.setting_selector import RewardModel, SettingSelector
from ryu_dcbns.agent.weights import DEFAULT_WEIGHTS_PATH, load_weights
from ryu_dcbns.formats.generators import generate_workload
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.simulation.simulator import Simulator, simulate
from tests.agent.demands import build_site_demand
from tests.support.placement import build_chain_demand, build_ledger

CONTEXT = np.array([0.5, 0.0, 0.0, 0.0])


def fit_constant_model(*gains):
    """The gains of the settings after the default, and then of the two baselines."""
    return RewardModel.fit_rewards(np.array([CONTEXT] * 50), np.array([[(0, 0), *gains]] * 50))


def test_a_threshold_compares_the_scaled_price_with_the_scaled_value():
    features = np.zeros(FEATURE_COUNT)
    features[[ENDPOINT_COLUMN, POOL_COLUMN]] = 0.2, 0.3
    # A revenue of 4 has value 3 at weight 2, and 3.4 at weight 4. The route has 0.4 of the price, and faults 0.1.
    threshold = Setting("test", 0.5, 2, 3, 2).compute_threshold(features, 3, 2, 0.1)
    assert threshold == pytest.approx(math.log((0.2 + 0.4 + 0.9 + 0.1) * 3 / 3.4))
    assert CHAIN_SETTINGS[0].compute_threshold(features, 3, 2, 0.1) == pytest.approx(0)


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([(0.02, 0.05), (0.01, 0.01), (-0.1, -0.1), (-0.1, -0.1)], 1),
        # Too small a gain; then revenue at the cost of acceptance.
        ([(0.001, 0.001), (-0.05, 0.08), (-0.1, -0.1), (-0.1, -0.1)], 0),
        # The same trade, where the default earns less than a baseline.
        ([(0.001, 0.001), (-0.05, 0.08), (-0.1, 0.06), (-0.1, -0.1)], 2),
    ],
)
def test_the_selected_arm_avoids_losses_to_the_baselines_and_then_to_the_default(gains, expected):
    model = fit_constant_model(*gains)
    assert model.select_arm(CONTEXT) == expected
    assert model.select_arm(CONTEXT + 10) == 0


def test_the_selector_follows_a_shift_in_load_and_back():
    selector = SettingSelector(CHAIN_SETTINGS[:2], fit_constant_model((0.1, 0.1), (0, 0), (0, 0)), None)
    names = []
    for rejection_interval in (None, 4, None):
        for index in range(2000):
            selector.record_arrival(np.zeros((1, FEATURE_COUNT)), not rejection_interval or index % 4 > 0)
        names.append(selector.setting.name)
    assert names == ["balanced", "open", "balanced"]


def test_in_heavy_overload_the_selected_settings_earn_more_than_the_default():
    workload = generate_workload("mixed", 30, 1000, 4.0, 2)
    selected, default = (simulate(*workload, policy).summary() for policy in ("dcb", "dcb:setting=balanced"))
    assert selected["revenue_share"] > default["revenue_share"] + 0.02


def test_a_restored_engine_continues_with_the_same_setting_and_context():
    network, requests = generate_workload("mixed", 20, 330, 6.0, 1)
    simulator, restored = Simulator(network, requests), Engine()
    while not simulator.done:
        simulator.step()
    restored.restore_state(simulator.engine.export_state())
    original, copy = (engine.strategy.get_selector(requests[0]) for engine in (simulator.engine, restored))
    assert copy.setting == original.setting != CHAIN_SETTINGS[0]
    assert np.array_equal(copy.export_state(), original.export_state())


@pytest.mark.parametrize("demand", [build_chain_demand("s", "t", type="mmtc"), build_site_demand()])
def test_the_shortest_setting_takes_a_link_that_the_prices_avoid(demand):
    ledger = build_ledger("s-t:10:0.1 s-a:9000:5 a-t:9000:5")
    for policy, kind, link_count in (("dcb", "priced", 2), ("dcb:setting=shortest", "shortest", 1)):
        first = Engine(policy).decide(ledger, demand, 0).explain()[0]
        assert (first.kind, len(first.link_mapping[0]) - 1) == (kind, link_count)


def test_an_unknown_setting_is_refused():
    with pytest.raises(InvalidInputError, match=r"setting should be one of auto, balanced, .* got 'greedy'"):
        Engine("dcb:setting=greedy")


def test_a_weights_file_of_version_1_loads_and_always_selects_the_default(tmp_path):
    weights = load_weights()
    np.savez(tmp_path / "old.npz", version=1, prices=np.arange(1.0, 30), **weights.network)
    old = load_weights(tmp_path / "old.npz")
    assert old.prices == tuple(range(1, 30))
    assert old.graph_rewards.select_arm(CONTEXT) == 0
    assert len(old.graph_rewards.predict_gains(CONTEXT)) == len(GRAPH_SETTINGS) + 2


def test_a_reward_model_of_the_wrong_shape_is_refused(tmp_path):
    with np.load(DEFAULT_WEIGHTS_PATH) as arrays:
        np.savez(tmp_path / "bad.npz", **{**arrays, "chain_coefficients": arrays["chain_coefficients"][:, 1:]})
    with pytest.raises(InvalidInputError, match="chain_coefficients should be finite with shape"):
        load_weights(tmp_path / "bad.npz")
