"""The map's geometry. A SOM is fitted to the clusters' centres, and each cluster takes a hexagon of its own.

Labels play no part, so giving one moves nothing.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from vedette.console.captions import Caption, captions
from vedette.console.hexagons import Hexagons, Point
from vedette.model.clusters import Clusters
from vedette.scoring.summaries import Survey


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
        self.grid = Hexagons(centres, len(centres))

    def lay_out(self, clusters: Clusters, survey: Survey) -> Layout:
        """The first category of the clusters' typical rows, for traffic the direction, makes the regions."""
        typical, grid = survey.typical, self.grid
        cells = grid.own_cells(_centres(clusters))
        ids, positions = [row["cluster"] for row in typical], grid.positions
        kinds = np.array([next((value for value in row.values() if isinstance(value, str)), "") for row in typical])
        regions = grid.regions(cells, kinds)
        return Layout(
            grid.width,
            grid.height,
            background=grid.background,
            places=dict(zip(ids, positions[cells].round(3).tolist(), strict=True)),
            captions=captions(survey),
            borders=grid.borders(regions),
            regions=_names(np.delete(positions, cells, axis=0), np.delete(regions, cells)),
            has_captions=grid.has_captions,
        )


def _centres(clusters: Clusters) -> np.ndarray:
    return np.array([clusters.prototypes[clusters.owners == owner].mean(axis=0) for owner in sorted(clusters.trained)])


def _names(empty: np.ndarray, regions: np.ndarray) -> dict[str, Point]:
    """Each region's name goes on the most central of its empty cells."""
    cells = {name: empty[regions == name] for name in sorted(set(regions.tolist()) - {""})}
    return {name: own[cdist(own, own).sum(axis=1).argmin()].round(3).tolist() for name, own in cells.items()}
