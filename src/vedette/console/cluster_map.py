"""The map's geometry. A SOM is fitted to the clusters' centres, and each cluster takes a hexagon of its own.

Labels play no part, so giving one moves nothing. Neighbouring hexagons are one unit apart.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from vedette.console.captions import Caption, captions
from vedette.model.clusters import Clusters
from vedette.networks.competitive import MAX_NEURONS
from vedette.networks.som import SOM
from vedette.scoring.summaries import Survey

_CELLS_PER_CLUSTER, _MIN_CELLS = 2.4, 60
_ASPECT_RATIO = 1.4
_UPDATES = 8000  # enough to order a map of any size that is drawn
_MARGIN = 0.65  # around the outermost centres: a little over half a hexagon
_MAX_CAPTIONED = 180  # cells; beyond this, captions are too small to read
_SIDE = 1 / math.sqrt(3)
_HEXAGON = "M{:.3f} {:.3f}l.5 .289v.577l-.5 .289l-.5-.289v-.577z"  # from its top corner

Point = tuple[float, float]


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    background: list[tuple[str, float]]  # SVG paths of the hexagons, each with its U-matrix height from 0 to 1
    places: dict[int, Point]  # by cluster
    captions: dict[int, Caption]
    borders: str  # an SVG path between the regions
    regions: dict[str, Point]  # where each one's name goes
    has_captions: bool


class ClusterMap:
    def __init__(self, clusters: Clusters) -> None:
        centres = _centres(clusters)
        cells = min(max(_CELLS_PER_CLUSTER * len(centres), _MIN_CELLS), MAX_NEURONS)
        rows = round(math.sqrt(cells / _ASPECT_RATIO))
        self.som = SOM(
            (rows, int(cells // rows)),
            topology="hexagonal",
            final_radius=0.8,
            max_epochs=math.ceil(_UPDATES / len(centres)),
            tol=0,
            random_state=0,
        ).fit(centres)
        self.positions = self.som.positions_ + _MARGIN
        heights = self.som.u_matrix_.ravel()
        shades = ((heights - heights.min()) / max(np.ptp(heights), 1e-9)).round(1)
        self.background = [
            ("".join(_HEXAGON.format(x, y - _SIDE) for x, y in self.positions[shades == shade]), float(shade))
            for shade in np.unique(shades)
        ]

    def lay_out(self, clusters: Clusters, survey: Survey) -> Layout:
        """The first category of the clusters' typical rows, for traffic the direction, makes the regions."""
        typical, costs = survey.typical, self.som.transform(_centres(clusters)) ** 2
        cells = costs.argmin(axis=1)  # shared only if there are more clusters than cells
        placed, own = linear_sum_assignment(costs)
        cells[placed] = own
        ids, positions = [row["cluster"] for row in typical], self.positions
        kinds = np.array([next((value for value in row.values() if isinstance(value, str)), "") for row in typical])
        regions = kinds[cdist(positions, positions[cells]).argmin(axis=1)]
        width, height = positions.max(axis=0) + _MARGIN
        return Layout(
            width,
            height,
            background=self.background,
            places=dict(zip(ids, positions[cells].round(3).tolist(), strict=True)),
            captions=captions(survey),
            borders=_borders(positions, regions),
            regions=_names(np.delete(positions, cells, axis=0), np.delete(regions, cells)),
            has_captions=len(positions) <= _MAX_CAPTIONED,
        )


def _centres(clusters: Clusters) -> np.ndarray:
    return np.array([clusters.prototypes[clusters.owners == owner].mean(axis=0) for owner in sorted(clusters.trained)])


def _borders(positions: np.ndarray, regions: np.ndarray) -> str:
    one, other = np.nonzero(np.triu(cdist(positions, positions) < 1.01))
    one, other = (side[regions[one] != regions[other]] for side in (one, other))
    middles = (positions[one] + positions[other]) / 2
    along = (positions[other] - positions[one])[:, ::-1] * (_SIDE / 2, -_SIDE / 2)
    return "".join(
        "M{:.3f} {:.3f}L{:.3f} {:.3f}".format(*ends) for ends in np.hstack([middles - along, middles + along])
    )


def _names(empty: np.ndarray, regions: np.ndarray) -> dict[str, Point]:
    """Each region's name goes on the most central of its empty cells."""
    cells = {name: empty[regions == name] for name in sorted(set(regions.tolist()) - {""})}
    return {name: own[cdist(own, own).sum(axis=1).argmin()].round(3).tolist() for name, own in cells.items()}
