"""Fitting a classifier to a large table through a small, weighted sample of it.

Most rows are so easy that they hardly move the network. A quick pilot network says which, and few of those are drawn;
their weights make up for the rest. The idea is that of local case-control sampling (Fithian and Hastie, 2014).
"""

import numpy as np

from vedette.networks.mlp import MLP

ROWS, _PILOT_ROWS = 15_000, 5_000
_MIN_ERROR = 1e-3  # so that no row's weight grows without bound
_NORMAL_FAVOUR = 2  # with fewer normal rows in the sample, false alarms rose by a quarter
_RARE_ROWS, _SURE = 100, 1e9  # a class with no more rows than this keeps them all


def hard_rows(
    vectors: np.ndarray, classes: np.ndarray, weights: np.ndarray, alpha: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """About ROWS places, and weights with which their loss estimates that of all rows. Class 0 is normal."""
    (random,) = np.random.default_rng(seed).spawn(1)  # the table itself may have been made from this seed
    favour = np.where(np.bincount(classes)[classes] <= _RARE_ROWS, _SURE, 1)
    places, scaled = drawn(weights, favour, _PILOT_ROWS, random)
    pilot = MLP(32, trainer="rprop", goal=0, max_epochs=40, activation="relu", loss="cross_entropy", alpha=alpha)
    pilot.set_params(random_state=seed).fit(vectors[places], classes[places], scaled)
    right = pilot.frozen().probabilities(vectors).sum(axis=1, where=classes[:, None] == pilot.classes_)
    favour *= np.where(classes == 0, _NORMAL_FAVOUR, 1)
    return drawn(weights, favour * np.sqrt(np.abs(1 - right) + _MIN_ERROR), ROWS, random)


def drawn(
    weights: np.ndarray, importance: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The places of about `count` rows, each drawn by its weight times its importance, and weights that undo that."""
    sizes = weights * importance
    rising = np.sort(sizes)
    # The largest are sure to be drawn, and the rest share the places that are left.
    scales = (count - np.arange(count)) / np.cumsum(rising)[::-1][:count]
    chances = np.minimum(sizes * scales[np.argmax(scales * rising[::-1][:count] <= 1)], 1)
    places = np.flatnonzero(random.random(len(sizes)) < chances)
    return places, weights[places] / chances[places]
