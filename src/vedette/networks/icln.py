"""The improved competitive learning network of Lei and Ghorbani (2004).

The neuron nearest to a row moves towards it, and the losers are pushed away, the nearest most. So two neurons do not
settle in one cluster, and those left with no rows are removed. The paper claims that the number of clusters then does
not depend on the number of neurons. Its rule alone does not achieve that; `resize`, which is our addition, does.

The paper gives no rates, γ or scaling, and a formula only for the Gaussian kernel; the others are ours. `partial_fit`
keeps the first epoch's rate, so it follows drift. With `separation=None` a pickled network contains a sample of the
rows; `vedette.networks.valleys` has that method and its limits. With a number, a group of n < 10 rows must lie 10/n
times further out, and a cluster that is broad beside the data's spread is split.

>>> from sklearn.datasets import make_blobs
>>> X, _ = make_blobs(3000, centers=[(0, 0), (9, 0), (0, 9)], random_state=0)
>>> [len(ICLN(n_neurons=n, random_state=0).fit(X).cluster_centers_) for n in (2, 20)]
[3, 3]
"""

from typing import Any, ClassVar

import numpy as np
from scipy.spatial.distance import pdist

from vedette.networks import seeding, valleys
from vedette.networks.competitive import NEURONS, CompetitiveNetwork
from vedette.networks.online import Rule
from vedette.networks.validation import BELOW_ONE, NOT_NEGATIVE, POSITIVE, StrOptions, integers

# With `resize`, only neurons that crowd the same rows repel. A wider kernel lets a busy cluster's many small pushes
# outweigh a rare neighbour's few pulls. The inverse kernel, 1/(1 + d), has a long tail.
_RELATIVE_WIDTH = {"gaussian": 0.02, "inverse": 1e-5, "triangular": 0.02, "quadratic": 0.02}
_MAX_SCALE_GAPS = 5  # tight clusters may lie very close, so the scale is at most so many smallest gaps


class ICLN(CompetitiveNetwork):
    """Clusters rows by equations 1 and 2 of the paper, by default finding its own number of clusters.

    To quantise with 256 prototypes, use `ICLN(max_neurons=256, separation=0)`. Do not use `resize=False` for that: at
    the published kernel's width, so many neurons push each other off the data.

    Parameters
    ----------
    n_neurons : How many neurons there are at the start.
    resize : Before learning from a batch, add neurons where rows lie far from all, merge near ones and drop empty
        ones. False leaves the published rule; the paper also has `seeding="uniform"`.
    max_neurons : The most neurons that `resize` leaves.
    separation : When `resize` keeps two neurons apart. None: if there is a valley in density between them; the network
        then holds a sample of the rows, for `partial_fit`. A number: if they are so far apart, in units of `spread_`.
        Neurons that hold shares p and q of the rows count as `distance * (pq / (p + q)) ** (1/4)` apart.
    learning_rate : η1 in the first epoch. It falls as 1/epoch.
    repulsion : η2/η1.
    kernel : K(d): "gaussian" exp(-d²), "inverse" 1/(1 + d), "triangular" max(0, 1 - d) or "quadratic" max(0, 1 - d²).
    kernel_width : The unit of d. By default 1, as published; with `resize`, a small part of `spread_`.
    seeding, max_epochs, tol, shuffle, random_state : See `CompetitiveNetwork`, also for more fitted attributes.

    Attributes
    ----------
    counts_ : The rows that each neuron stands for. After `fit`, none is zero.
    kernel_width_ : The width that was used.
    """

    _parameter_constraints: ClassVar = CompetitiveNetwork._parameter_constraints | {
        "n_neurons": [NEURONS],
        "resize": ["boolean"],
        "max_neurons": [integers(1, seeding.MAX_COVERING)],
        "separation": [NOT_NEGATIVE, None],
        "repulsion": [BELOW_ONE],
        "kernel": [StrOptions(set(_RELATIVE_WIDTH))],
        "kernel_width": [POSITIVE, None],
    }

    def __init__(
        self,
        n_neurons: int = 20,
        *,
        resize: bool = True,
        max_neurons: int = 256,
        separation: float | None = None,
        learning_rate: float = 0.01,
        repulsion: float = 0.1,
        kernel: str = "gaussian",
        kernel_width: float | None = None,
        seeding: str | np.ndarray = "cover",
        max_epochs: int = 10,
        tol: float = 0.01,
        shuffle: bool = True,
        random_state: Any = None,
    ) -> None:
        self.n_neurons = n_neurons
        self.resize = resize
        self.max_neurons = max_neurons
        self.separation = separation
        self.learning_rate = learning_rate
        self.repulsion = repulsion
        self.kernel = kernel
        self.kernel_width = kernel_width
        self.seeding = seeding
        self.max_epochs = max_epochs
        self.tol = tol
        self.shuffle = shuffle
        self.random_state = random_state

    def _initialise(self, rows: int) -> int:
        self.counts_ = np.zeros(self.n_neurons)
        self.kernel_width_ = self.kernel_width or 1.0
        self._sample = valleys.Sample(np.empty((0, 0), np.float32), np.empty(0))
        return self.n_neurons

    def _adapt(self, X: np.ndarray) -> None:
        super()._adapt(X)
        if not self.resize:
            return
        scale = self.spread_
        if self.separation is None:
            self.cluster_centers_, self.counts_, self._sample = valleys.resize(
                X, self.cluster_centers_, self._sample, self.max_neurons, self._rng
            )
            scale = _MAX_SCALE_GAPS * pdist(self.cluster_centers_).min(initial=scale / _MAX_SCALE_GAPS)
        else:
            self.cluster_centers_, self.counts_ = seeding.resize(
                X, self.cluster_centers_, self.counts_, self.max_neurons, self.separation * scale, self._rng
            )
        self.kernel_width_ = self.kernel_width or _RELATIVE_WIDTH[self.kernel] * scale

    def _rule(self, rows: int, epoch: int) -> Rule:
        return Rule(self.learning_rate / epoch, -self.repulsion, self.kernel, self.kernel_width_)

    def _assign(self, X: np.ndarray, whole: bool) -> None:
        super()._assign(X, whole)
        counts = np.bincount(self.labels_, minlength=len(self.cluster_centers_)).astype(np.float64)
        if whole:
            occupied = counts > 0
            self.labels_ = (np.cumsum(occupied, dtype=np.int32) - 1)[self.labels_]
            self.cluster_centers_, self.counts_ = self.cluster_centers_[occupied], counts[occupied]
        elif not self.resize:  # which has counted this batch already
            self.counts_ += counts
