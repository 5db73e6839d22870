"""The item profiles of a latent class model: each component's probability of each level."""

from matplotlib.axes import Axes

from jaxem.plot.style import color, escape_mathtext, format_component_label
from jaxem.results.elements import ParameterElement, get_element, list_elements
from jaxem.results.result import Result

_PROBABILITY_LIMITS = (-0.03, 1.03)  # with room for the markers at 0 and 1


def _list_probability_elements(result: Result) -> list[ParameterElement]:
    """Leave out the first of two levels, whose probability follows from the second."""
    redundant_suffixes = tuple(f"{name}={levels[0]}]" for name, levels in result.levels.items() if len(levels) == 2)
    return [
        element
        for element in list_elements(result.layout)
        if element.site.endswith("probs") and not element.name.endswith(redundant_suffixes)
    ]


def _format_item_label(name: str) -> str:
    """Shorten "plan.probs[basic]" and "probs[plan=basic]" to "plan=basic", and "smokes.probs" to "smokes"."""
    label = name.replace(".probs[", "=", 1).removeprefix("probs[").removesuffix("]").removesuffix(".probs")
    return escape_mathtext(label)


def plot_profiles(ax: Axes, result: Result) -> None:
    elements = _list_probability_elements(result)
    names = list(dict.fromkeys(element.name for element in elements))
    sites = result.sites
    for i in range(result.k):
        profile = [element for element in elements if element.component == i]
        positions = [names.index(element.name) for element in profile]
        probabilities = [get_element(sites, element) for element in profile]
        ax.plot(positions, probabilities, "o-", color=color(i), label=format_component_label(result, i))
    ax.set_xticks(range(len(names)), list(map(_format_item_label, names)), rotation=45, ha="right")
    ax.set(xlabel="item", ylabel="probability", ylim=_PROBABILITY_LIMITS)
