import tracemalloc

import numba
import numpy as np
import pytest
from sklearn.datasets import load_iris, make_classification, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import minmax_scale
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from vedette.errors import UsageError, VedetteError
from vedette.networks.mlp import MLP
from vedette.networks.trainers import TRAINERS

MOONS = make_moons(200, noise=0.1, random_state=0)
FLOWERS = minmax_scale(load_iris().data), load_iris().target_names[load_iris().target]


def unscaled(count=600):
    """Heavy-tailed, like byte counts."""
    logs = np.random.default_rng(0).normal(8, 3, (count, 6))
    return np.exp(logs), logs[:, 0] > 8


@pytest.mark.parametrize("settings", [{}, {"trainer": "rprop", "loss": "cross_entropy", "activation": "relu"}])
def test_follows_scikit_learns_conventions(settings):
    check_estimator(MLP(max_epochs=30, **settings), on_skip=None)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_reaches_the_optimum_of_logistic_regression(trainer):
    X, y = FLOWERS[0] - 0.5, FLOWERS[1]
    weights = np.random.default_rng(0).random(len(y))
    peer = LogisticRegression(C=1 / (0.02 * weights.sum()), tol=1e-10).fit(X, y, weights)
    ours = MLP((), trainer=trainer, loss="cross_entropy", alpha=0.02, goal=0, max_epochs=500, random_state=0)
    np.testing.assert_allclose(ours.fit(X, y, weights).coefs_[0], peer.coef_.T, atol=5e-3)


@pytest.mark.parametrize("trainer", ["lm", "rprop", "cg", "bfgs", "oss"])
def test_stops_at_the_goal_and_reports_the_true_error(trainer):
    X, y = MOONS
    network = MLP(trainer=trainer, random_state=0).fit(X, y)
    assert network.stop_reason_ == "goal"
    assert len(network.loss_curve_) == network.n_iter_ + 1
    assert network.loss_curve_[-1] <= 0.01 < min(network.loss_curve_[:-1])
    assert np.mean((network.predict_proba(X)[:, 1] - y) ** 2) == pytest.approx(network.loss_curve_[-1], rel=1e-4)


@pytest.mark.parametrize("loss", ["mse", "cross_entropy"])
@pytest.mark.parametrize("activation", ["logistic", "tanh", "relu"])
def test_learns_three_named_classes_through_two_layers(activation, loss):
    network = MLP((6, 5), activation=activation, loss=loss, max_epochs=40, random_state=0).fit(*FLOWERS)
    assert [layer.shape for layer in network.coefs_] == [(4, 6), (6, 5), (5, 3)]
    assert network.score(*FLOWERS) > 0.97


def test_says_why_it_stopped():
    assert MLP(trainer="gd", max_epochs=3).fit(*MOONS).stop_reason_ == "max_epochs"
    assert MLP((1,), goal=0, alpha=0.01, random_state=0).fit(*MOONS).stop_reason_ == "stalled"
    assert MLP(goal=0, random_state=0).fit([[0], [1]], [0, 1]).stop_reason_ == "min_gradient"


def test_keeps_the_best_epoch():
    X, y = MOONS
    network = MLP(trainer="gd", learning_rate=40, max_epochs=40, random_state=0).fit(X, y)
    assert min(network.loss_curve_) < network.loss_curve_[-1]
    assert np.mean((network.predict_proba(X)[:, 1] - y) ** 2) == pytest.approx(min(network.loss_curve_), rel=1e-4)


@pytest.mark.parametrize("trainer", ["rprop", "bfgs", "lm"])
def test_the_model_depends_on_neither_threads_nor_row_order(trainer, monkeypatch):
    X, y = make_classification(9000, 5, random_state=0)
    models = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        order = np.random.default_rng(threads).permutation(len(y))
        with threadpool_limits(threads):
            models.append(MLP((30,), trainer=trainer, max_epochs=2, random_state=0).fit(X[order], y[order]))
    np.testing.assert_array_equal(models[0].coefs_[0], models[1].coefs_[0])


def test_an_input_that_training_never_used_has_no_effect():
    X, y = MOONS
    assert not MLP(random_state=0).fit(np.c_[X, np.zeros(len(X))], y).coefs_[0][2].any()


def test_levenberg_marquardt_holds_no_jacobian():
    X, y = make_classification(40_000, 10, random_state=0)
    network, peaks = MLP((12,), max_epochs=1, random_state=0).fit(X[:50], y[:50]), []
    for rows in (20_000, 40_000):
        tracemalloc.start()
        network.fit(X[:rows], y[:rows])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 20_000 < 200  # a row of the Jacobian is 580 bytes even in float32


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": (2000,)}, "too large for the trainer lm.*rprop"),
        ({"hidden": (4000,), "trainer": "bfgs"}, "too large for the trainer bfgs.*rprop"),
        ({"hidden": (10**5, 10**5), "trainer": "oss"}, "too large.*fewer hidden units$"),
        ({"trainer": "gd", "learning_rate": 1e4, "activation": "relu", "loss": "cross_entropy"}, "lower learning_rate"),
        ({"trainer": "gdm", "learning_rate": 1e300}, "diverged"),
        ({"trainer": "gd", "learning_rate": 1e5}, "diverged|saturated"),
    ],
)
def test_hopeless_training_names_a_remedy(settings, message):
    with pytest.raises(VedetteError, match=message):
        MLP(random_state=0, **settings).fit(*MOONS)


def test_levenberg_marquardt_refuses_minutes_per_epoch():
    with pytest.raises(VedetteError, match="minutes per epoch"):
        MLP((100,)).fit(*make_classification(60_000, 30, random_state=0))


@pytest.mark.parametrize(
    "settings", [{"trainer": "adam"}, {"hidden": (0,)}, {"hidden": "5"}, {"hidden": (2.5,)}, {"goal": -1}]
)
def test_a_bad_parameter_is_named(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        MLP(**settings).fit(*MOONS)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [([[0], [1]], [1, 1], "one class"), ([[0], [np.nan]], [0, 1], "NaN"), (np.eye(900), np.arange(900) // 3, "300")],
)
def test_bad_rows_are_refused(X, y, message):
    with pytest.raises(VedetteError, match=message):
        MLP().fit(X, y)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_unscaled_input_ends_in_a_sound_model_or_a_remedy(trainer, caplog):
    X, y = unscaled()
    try:
        network = MLP(trainer=trainer, max_epochs=50, random_state=0).fit(X, y)
    except VedetteError as error:
        assert "scale the inputs" in str(error)
    else:
        assert np.isfinite(network.predict_proba(X)).all()
        assert network.stop_reason_ == "goal" or "scale the inputs" in caplog.text


def test_saturation_is_blamed_on_the_inputs():
    with pytest.raises(VedetteError, match=r"saturated by inputs as large as.*scale the inputs"):
        MLP(trainer="gd", max_epochs=20, random_state=0).fit(*unscaled())


def test_warns_of_a_goal_that_a_constant_meets(caplog):
    MLP(goal=0.01, random_state=0).fit(MOONS[0], np.arange(200) == 0)
    assert "lower the goal" in caplog.text


def test_the_default_goal_finds_a_rare_class():
    X = np.random.default_rng(0).uniform(size=(2000, 2))
    rare = X[:, 0] > 0.993
    assert MLP(random_state=0).fit(X, rare).predict(X[rare]).mean() > 0.7
