from fastml._kernels.arrays.rows import Rows
from fastml._kernels.distance.tile import PointTile

class ShortTile(PointTile):
    def __init__(self, X: Rows, Y: Rows) -> None: ...
