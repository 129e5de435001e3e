import numpy as np
import pytest
import torch

from ryu_dcbns.agent import usage_network, usage_training
from ryu_dcbns.agent.safety_margin import SafetyMargin, SliceInterval
from ryu_dcbns.agent.usage_forecaster import UsageForecaster, UsageSubject
from ryu_dcbns.agent.usage_statistics import KeyedRows
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.request import SliceRequest


def build_subject(slice_id, tenant="acme", mbps=10):
    request = SliceRequest(type="embb", source="a", destination="b", bandwidth_mbps=mbps, tenant=tenant)
    return UsageSubject.from_request(slice_id, request, ["a", "b"])


def forecast_means(forecaster, subject, wall_time=0, remaining_s=np.inf):
    return forecaster.forecast_usage([subject], wall_time, np.array([remaining_s])).means[0]


def test_training_learns_a_pattern_that_moving_averages_miss():
    def get_shares(step):
        return np.where((np.arange(100) + step) % 2, 0.2, 0.6)

    def compute_error():
        means = forecaster.forecast_usage(subjects, 40, np.full(100, np.inf)).means
        return np.abs(means[:, 0] - get_shares(40)).mean()

    forecaster, subjects = UsageForecaster(1), [build_subject(str(number)) for number in range(100)]
    for step in range(40):
        forecaster.record_interval(subjects, get_shares(step), step)
    untrained_error, job = compute_error(), forecaster.create_training_job()
    assert forecaster.create_training_job() is None
    weights = usage_training.train_usage_model(job)
    forecaster.apply_training_result(weights)
    assert compute_error() < untrained_error / 2
    parameters = {name: torch.tensor(array) for name, array in weights.items()}
    expected = usage_training.compute_corrections(parameters, torch.tensor(job["features"]).double())
    assert np.allclose(usage_network.compute_corrections(weights, job["features"]), np.array(expected))


def test_weights_that_do_not_generalize_are_discarded():
    rng = np.random.default_rng(0)
    weights = usage_network.initialize_weights(8)
    samples = {"features": rng.normal(size=(300, 8)), "errors": rng.normal(size=(300, len(usage_network.HORIZONS)))}
    result = usage_training.train_usage_model(weights | {name: np.float32(array) for name, array in samples.items()})
    assert all(np.array_equal(result[name], array) for name, array in weights.items())


def test_a_slice_that_lasts_into_the_busy_hour_is_forecast_at_its_level():
    forecaster, day_s = UsageForecaster(300), 86_400
    for wall_time in range(0, day_s + 3 * 3600, 300):
        share = 0.8 if wall_time // 3600 == 12 else 0.1
        forecaster.record_interval([build_subject("old")], np.array([share]), wall_time)
    short, long = (forecast_means(forecaster, build_subject("new"), wall_time, hours * 3600) for hours in (6, 12))
    assert (short.max(), long.max()) == pytest.approx((0.1, 0.8), abs=0.03)


def test_a_slice_keeps_its_history_in_mbps_when_it_is_resized():
    forecaster = UsageForecaster(1)
    for step in range(30):
        forecaster.record_interval([build_subject("s")], np.array([0.2]), step)
    assert forecast_means(forecaster, build_subject("s", mbps=2.5), 30)[0] == pytest.approx(0.8, abs=0.02)


def test_the_state_is_restored_whole_or_not_at_all():
    forecaster, restored, subject = UsageForecaster(1), UsageForecaster(1), build_subject("Köln", tenant=None)
    assert forecaster.export_state() == {}
    for step in range(10):
        forecaster.record_interval([subject], np.array([0.2 + step / 100]), step)
    forecaster.margin.record_interval(np.linspace(-9, 9, 500), [SliceInterval(0.99, True, True)], 1)
    state = forecaster.export_state()
    for damage in ({"groups": state["groups"][1:]}, {"weight0": state["weight0"].T}, {"version": np.array(2)}):
        with pytest.raises(InvalidInputError, match="cannot be read"):
            restored.restore_state(state | damage)
        assert forecast_means(restored, subject)[0] == 1
    restored.restore_state(state)
    assert forecast_means(restored, subject).tolist() == forecast_means(forecaster, subject).tolist()
    assert restored.margin.get_margin(0.99) == forecaster.margin.get_margin(0.99) != SafetyMargin().get_margin(0.99)


def test_the_least_recently_written_key_is_evicted():
    table = KeyedRows(1, capacity=2)
    for value, key in enumerate("abac", 1):
        rows = table.allocate_rows([key])
        table.values[rows] += value
    assert table.get_values("abc").ravel().tolist() == [4, 0, 4]


@pytest.mark.parametrize("availability", [0.9, 0.99])
@pytest.mark.parametrize("bias", [0, 1])
def test_the_margin_meets_the_availability_with_heavy_tails_and_an_unseen_bias(availability, bias):
    margin, violations = SafetyMargin(), []
    for errors in np.random.default_rng(0).standard_t(3, (600, 10)):
        is_overloaded = (errors + bias > margin.get_margin(availability)).tolist()
        margin.record_interval(errors, [SliceInterval(availability, each, True) for each in is_overloaded], 1)
        violations += is_overloaded
    assert 0.4 < np.mean(violations) / (1 - availability) <= 1
