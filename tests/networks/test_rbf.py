import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.utils.estimator_checks import check_estimator

from vedette.errors import UsageError, VedetteError
from vedette.networks.rbf import RBF

MOONS = make_moons(200, noise=0.1, random_state=0)


def solve_afresh(X, targets, weights, centers, spread):
    """The weights, the constant's last, and each row's squared error, with MATLAB's formula for a unit."""
    design = np.c_[np.exp(-((0.8325546 * cdist(X, centers) / spread) ** 2)), np.ones(len(X))]
    roots = np.sqrt(weights)[:, None]
    solution = np.linalg.lstsq(design * roots, targets * roots)[0]
    return solution, ((design @ solution - targets) ** 2).sum(axis=1)


@pytest.mark.parametrize("selection", ["error", "ols"])
def test_follows_scikit_learns_conventions(selection):
    check_estimator(RBF(selection=selection), on_skip=None)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("selection", ["error", "ols"])
def test_each_step_matches_a_fresh_solution(selection, classes):
    X, y = make_blobs(60, centers=classes, cluster_std=3, random_state=0)
    X, weights = X.astype(np.float32), np.random.default_rng(0).dirichlet(np.ones(60))
    targets = np.eye(classes)[y][:, classes == 2 :]
    network = RBF(2, goal=0, max_neurons=10, selection=selection).fit(X, y, weights)
    assert network.stop_reason_ == "max_neurons"
    for count, center in enumerate(network.centers_):
        earlier, row = network.centers_[:count], cdist(X, [center]).argmin()
        errors = solve_afresh(X, targets, weights, earlier, 2)[1]
        assert network.loss_curve_[count] == pytest.approx(weights @ errors / (classes - 1), rel=1e-5)
        if selection == "error":
            assert errors[row] == pytest.approx(errors[(cdist(X, earlier) > 0).all(axis=1)].max())
        else:
            losses = [weights @ solve_afresh(X, targets, weights, np.vstack([earlier, x]), 2)[1] for x in X]
            assert row == np.argmin(losses)
    solution = solve_afresh(X, targets, weights, network.centers_, 2)[0]
    np.testing.assert_allclose(np.vstack([network.coef_, network.intercept_]), solution, atol=1e-4)


def test_stops_at_the_goal_and_predicts_what_it_fitted():
    X, y = MOONS
    network = RBF(0.5, goal=0.02).fit(X, y)
    assert network.stop_reason_ == "goal"
    assert network.loss_curve_[-1] <= 0.02 < network.loss_curve_[-2]
    outputs = 0.5 ** (cdist(X, network.centers_) / 0.5) ** 2 @ network.coef_ + network.intercept_
    np.testing.assert_allclose(network.predict_proba(X)[:, 1], outputs[:, 0].clip(0, 1), atol=1e-5)


def test_many_rows_need_no_square_matrix_and_ols_still_needs_fewer_centres():
    X, y = make_moons(30_000, noise=0.1, random_state=0)
    by_error = RBF(0.5, goal=0.01).fit(X, y)
    tracemalloc.start()
    by_ols = RBF(0.5, goal=0.01, selection="ols").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert by_ols.stop_reason_ == by_error.stop_reason_ == "goal"
    assert len(by_ols.centers_) < len(by_error.centers_)


@pytest.mark.parametrize("selection", ["error", "ols"])
def test_too_wide_a_spread_stops_with_a_sound_model(selection, caplog):
    X, y = MOONS
    network = RBF(30, goal=0, selection=selection).fit(X, y)
    assert network.stop_reason_ == "singular"
    assert "lower spread" in caplog.text
    assert np.mean((network.predict_proba(X)[:, 1] - y) ** 2) <= network.loss_curve_[-1] + 1e-3


def test_too_narrow_a_spread_is_reported(caplog):
    assert RBF(max_neurons=20).fit(MOONS[0] * 1e6, MOONS[1]).stop_reason_ == "saturated"
    assert "scale the inputs" in caplog.text


@pytest.mark.parametrize("selection", ["error", "ols"])
def test_rows_that_all_look_alike_are_refused(selection):
    with pytest.raises(VedetteError, match=r"singular.*lower the spread"):
        RBF(selection=selection).fit(np.ones((10, 2)), np.arange(10) % 2)


def test_too_large_a_network_is_refused():
    with pytest.raises(VedetteError, match="set max_neurons to 5,000"):
        RBF(max_neurons=10_000).fit(np.arange(200_000)[:, None], np.arange(200_000) % 2)


def test_a_bad_parameter_is_named():
    with pytest.raises(UsageError, match="spread"):
        RBF(0).fit(*MOONS)


def test_the_default_goal_finds_a_rare_class():
    X, y = make_blobs([300, 300, 30], centers=[[0, 0], [5, 0], [2.5, 0]], cluster_std=0.5, random_state=0)
    assert RBF(goal=0.1).fit(X, y == 2).predict(X[y == 2]).mean() < 0.5
    assert RBF().fit(X, y == 2).predict(X[y == 2]).mean() > 0.9
