"""A name for each scalar element of a model's parameters."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from types import EllipsisType

import numpy as np

from jaxem.data.schema import ColumnEncoding
from jaxem.families.settings import is_fixed
from jaxem.model.assignments import format_site_name
from jaxem.model.layout import ParameterLayout
from jaxem.model.slices import ParameterSlice
from jaxem.numerics.arrays import AnyArray, HostArray


@dataclasses.dataclass(frozen=True)
class ParameterElement:
    """One scalar of one parameter.

    Attributes
    ----------
    site, index
        The flat name of the parameter, and the index in its array as a result holds it.
    component
        None for an element of a tied matrix.
    name
        Its label, without the component: "probs[plan=basic]", "covariance[a,b]".
    is_fixed
        Whether it is fixed by the user, or belongs to the reference class.
    """

    site: str
    index: tuple[int, ...]
    component: int | None
    name: str
    is_fixed: bool


def _list_subscripts(
    part: ParameterSlice, index: tuple[int, ...], y: ColumnEncoding, terms: tuple[str, ...]
) -> list[str] | None:
    """Return the names of an element's columns, covariate and level; None if it is a duplicate or padding."""
    columns = [part.assignment.columns[i] for axis, i in zip(part.axes, index, strict=True) if axis == "column"]
    if len(columns) == 2 and columns[0] > columns[1]:
        return None
    subscripts = [str(y.names[column]) for column in columns]
    for axis, i in zip(part.axes, index, strict=True):
        if axis == "covariate":
            subscripts.append(terms[i])
        elif axis == "level":
            levels = y.levels[(columns or part.assignment.columns)[0]] or ()
            if i >= len(levels):
                return None
            subscripts = ["=".join([*subscripts, str(levels[i])])]
    return subscripts


def _get_component(part: ParameterSlice, index: tuple[int, ...]) -> int | None:
    for axis, i in zip(part.axes, index, strict=True):
        if axis in ("component", "class"):
            return i
    return None if part.assignment.has_component_axis else part.assignment.components[0]


def _iterate_elements(part: ParameterSlice, y: ColumnEncoding, terms: tuple[str, ...]) -> Iterator[ParameterElement]:
    assignment = part.assignment
    # In a list of families, a path starts with the component, which names leave out.
    is_in_family_list = bool(assignment.columns) and not assignment.has_component_axis
    base_name = format_site_name(assignment.path[1:] if is_in_family_list else assignment.path, part.name)
    is_distinct = part.parameter.domain.get_distinct_mask(part.result_shape)
    is_constant = np.broadcast_to(~(is_distinct | is_distinct.T), part.result_shape)  # the zeros of a diagonal matrix
    for index in np.ndindex(part.result_shape):
        subscripts = _list_subscripts(part, index, y, terms)
        if subscripts is None or is_constant[index]:
            continue
        name = f"{base_name}[{','.join(subscripts)}]" if subscripts else base_name
        component = _get_component(part, index)
        is_reference_class = "class" in part.axes and component == 0
        yield ParameterElement(part.site, index, component, name, is_fixed(part.setting) or is_reference_class)


def list_elements(layout: ParameterLayout) -> list[ParameterElement]:
    """Return every element, the weights first. A symmetric matrix gives each pair of columns once."""
    elements = []
    if layout.latent_model.has_membership:  # the average weights are reported, though they are not parameters
        elements += [ParameterElement("weights", (i,), i, "weights", is_fixed=False) for i in range(layout.k)]
    for block, part in layout.list_slices():
        elements += _iterate_elements(part, layout.schema.y, block.terms)
    return elements


def get_element(
    sites: Mapping[str, AnyArray], element: ParameterElement, trailing_index: tuple[int, ...] = ()
) -> HostArray:
    """Return the element's value, with any leading axes of its site. Without them it is a NumPy scalar."""
    index: tuple[EllipsisType | int, ...] = (..., *element.index, *trailing_index)
    value: HostArray = np.asarray(sites[element.site])[index][()]
    return value


def build_name_columns(elements: Sequence[ParameterElement]) -> dict[str, list[object]]:
    """Return the columns that identify each element in a table."""
    return {
        "parameter": [element.name for element in elements],
        "component": [element.component for element in elements],
    }
