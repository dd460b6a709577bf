"""The colours of the report's cell types."""

from colorsys import rgb_to_hsv

from matplotlib.colors import to_rgb

from lakeloc.cells.report.colours import type_colours

TERMS = {
    "B cell": "CL:0000236",
    "fibroblast": "CL:0000057",
    "helper": "CL:0000624",
    "killer": "CL:0000625",
    "macrophage": "CL:0000235",
    "pericyte": "CL:0000669",
}


def test_kin_are_neighbours_in_the_legend_and_in_hue():
    colours = type_colours(dict.fromkeys([*TERMS, "mine", "unknown"], 1 / 8), TERMS)
    order = list(colours)
    assert order[0] == "unknown" and set(order[1:5]) == {"B cell", "helper", "killer", "macrophage"}
    assert abs(order.index("helper") - order.index("killer")) == 1 and len(set(colours.values())) == 8

    hue = {name: rgb_to_hsv(*to_rgb(colour))[0] for name, colour in colours.items()}

    def apart(one, other):
        return abs((hue[one] - hue[other] + 0.5) % 1 - 0.5)

    assert apart("helper", "killer") < min(apart("helper", "fibroblast"), apart("helper", "pericyte"))
    assert apart("fibroblast", "pericyte") < apart("fibroblast", "killer")
