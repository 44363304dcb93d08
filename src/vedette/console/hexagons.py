"""A SOM drawn as hexagons, for the maps of clusters and of devices. Neighbouring hexagons are one unit apart."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from vedette.networks.competitive import MAX_NEURONS
from vedette.networks.som import SOM

_CELLS_PER_MARK, _MIN_CELLS = 2.4, 60
_UPDATES = 8000  # enough to order a map of any size that is drawn
_MARGIN = 0.65  # around the outermost centres: a little over half a hexagon
_MAX_CAPTIONED = 180  # cells; beyond this, captions are too small to read
_SIDE = 1 / math.sqrt(3)
_HEXAGON = "M{:.3f} {:.3f}l.5 .289v.577l-.5 .289l-.5-.289v-.577z"  # from its top corner

Point = tuple[float, float]


class Hexagons:
    """Fitted to `vectors`, with room for so many marks."""

    def __init__(self, vectors: np.ndarray, marks: int, aspect_ratio: float = 1.4) -> None:
        cells = min(max(_CELLS_PER_MARK * marks, _MIN_CELLS), MAX_NEURONS)
        rows = round(math.sqrt(cells / aspect_ratio))
        self.som = SOM(
            (rows, int(cells // rows)),
            topology="hexagonal",
            final_radius=0.8,
            max_epochs=math.ceil(_UPDATES / len(vectors)),
            tol=0,
            random_state=0,
        ).fit(vectors)
        self.positions = self.som.positions_ + _MARGIN
        self.width, self.height = self.positions.max(axis=0) + _MARGIN
        self.has_captions = len(self.positions) <= _MAX_CAPTIONED
        heights = self.som.u_matrix_.ravel()
        shades = ((heights - heights.min()) / max(np.ptp(heights), 1e-9)).round(1)
        # SVG paths, each with its U-matrix height from 0 to 1.
        self.background = [(self.path(shades == shade), float(shade)) for shade in np.unique(shades)]

    def path(self, cells: np.ndarray) -> str:
        return "".join(_HEXAGON.format(x, y - _SIDE) for x, y in self.positions[cells])

    def own_cells(self, vectors: np.ndarray) -> np.ndarray:
        """Near each one's winner. Cells are shared only if there are too few."""
        costs = self.som.transform(vectors) ** 2
        cells = costs.argmin(axis=1)
        placed, own = linear_sum_assignment(costs)
        cells[placed] = own
        return cells

    def regions(self, cells: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        """For every cell, the kind of the nearest of these."""
        return kinds[cdist(self.positions, self.positions[cells]).argmin(axis=1)]

    def borders(self, regions: np.ndarray) -> str:
        """An SVG path."""
        positions = self.positions
        one, other = np.nonzero(np.triu(cdist(positions, positions) < 1.01))
        one, other = (side[regions[one] != regions[other]] for side in (one, other))
        middles = (positions[one] + positions[other]) / 2
        along = (positions[other] - positions[one])[:, ::-1] * (_SIDE / 2, -_SIDE / 2)
        return "".join(
            "M{:.3f} {:.3f}L{:.3f} {:.3f}".format(*ends) for ends in np.hstack([middles - along, middles + along])
        )
