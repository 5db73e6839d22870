"""The 14 covariance structures of Celeux and Govaert (1995), under the names that mclust gives them.

Each covariance is written as ``volume * D diag(shape) D'``, with an orthogonal orientation D and a shape of product 1.
The letters of a name say whether the volume, the shape and the orientation are those of the identity matrix (I), are
equal in all components (E), or vary (V).
"""

from typing import NamedTuple

from jax import Array

type Flag = bool | Array  # an array where the structure is traced

_LETTERS = "IEV"  # from the most to the least constrained
IDENTITY, EQUAL, VARIABLE = range(len(_LETTERS))

MCLUST_NAMES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")


class EigenStructure(NamedTuple):
    """Each field is `IDENTITY`, `EQUAL` or `VARIABLE`, as a constant or as a traced scalar of any dtype."""

    volume: int | Array
    shape: int | Array
    orientation: int | Array

    @property
    def is_spherical(self) -> Flag:
        return self.shape == IDENTITY

    @property
    def is_diagonal(self) -> Flag:
        return self.orientation == IDENTITY

    @property
    def has_equal_volume(self) -> Flag:
        return self.volume == EQUAL

    @property
    def has_equal_shape(self) -> Flag:
        return self.shape == EQUAL

    @property
    def has_equal_orientation(self) -> Flag:
        return self.orientation == EQUAL

    @property
    def has_variable_shape(self) -> Flag:
        return self.shape == VARIABLE

    @property
    def needs_eigenvectors(self) -> Flag:
        """Whether just one of the shape and the orientation is common, so that they must be told apart."""
        return (self.orientation != IDENTITY) & (self.shape != self.orientation)

    @property
    def needs_volumes(self) -> Flag:
        """Whether just one of the volume and the shape is common, so that they must be told apart."""
        return (self.shape != IDENTITY) & (self.volume != self.shape)

    @property
    def is_nonlinear(self) -> Flag:
        """Whether a linear combination of covariances that have the structure may lack it."""
        return self.needs_eigenvectors | self.needs_volumes

    @property
    def can_concentrate(self) -> Flag:
        return (self.volume == VARIABLE) | self.has_variable_shape

    @property
    def has_free_correlations(self) -> Flag:
        """Whether a component can narrow in any direction, whatever the others do."""
        return self.has_variable_shape & (self.orientation == VARIABLE)

    def is_nested_in(self, other: "EigenStructure") -> bool:
        return all(level <= other_level for level, other_level in zip(self, other, strict=True))

    def list_shapes(self, k: int, column_count: int) -> list[tuple[int, int]]:
        """Return how many volumes, shapes and orientations there are, each with its degrees of freedom."""
        sizes = (1, column_count - 1, column_count * (column_count - 1) // 2)
        return [((0, 1, k)[int(level)], size) for level, size in zip(self, sizes, strict=True)]


EIGEN_STRUCTURES = {name: EigenStructure(*map(_LETTERS.index, name)) for name in MCLUST_NAMES}
