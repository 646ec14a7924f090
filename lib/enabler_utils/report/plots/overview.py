"""Stages by probes."""

from matplotlib.patches import Patch, Rectangle

from enabler_utils.report import wording
from enabler_utils.report.palette import INK, colour_of
from enabler_utils.report.plots.canvas import Plot, label, lighter, plot
from enabler_utils.report.plots.selection import narrowed
from enabler_utils.verdict.results import Comparison

_MAX_PROBES = 45


@plot
def overview(comparison: Comparison, probe: str | None = None) -> Plot:
    """Each probe's verdict and error at each stage. A frame marks its first divergence."""
    result = narrowed(comparison, probe).as_dict()
    probes = wording.gravest_probes(result["probes"], _MAX_PROBES)
    subtitle = f"{wording.scope(result)}. Numbers are the relative error of the worst row. "
    subtitle += "".join(f"{notice} " for notice in wording.tolerance_notices([result]))
    subtitle += wording.left_out(len(probes), len(result["probes"]))
    figure = Plot(wording.headline(result), subtitle, 0.7 + len(probes) * (0.44 if len(probes) < 10 else 0.34))
    axes, legend = figure.subplots(), {}
    for row, record in enumerate(probes):
        for column, cell in enumerate(wording.stage_cells(record)):
            colour = lighter(colour_of(cell.verdict), cell.strength)
            paint = {"facecolor": colour, "edgecolor": INK if cell.first else "none", "linewidth": 2}
            axes.add_patch(Rectangle((column - 0.48, row - 0.44), 0.96, 0.88)).set(**paint)
            words = f"{cell.word} {cell.error}\n{', '.join(cell.bounds)}".strip()
            axes.text(column, row, words, ha="center", va="center", size=7.5, weight=700 if cell.first else 400)
            if cell.first or cell.meaning:
                named = "first divergence" if cell.first else f"{cell.word}: {cell.meaning}"
                legend[named] = Patch(label=named)
                legend[named].set(**paint)
    names = [label(one["name"], 26) + (" (accepted)" if one["accepted"] else "") for one in probes]
    axes.set_xticks(range(len(result["stages"])), [stage["stage"] for stage in result["stages"]], weight="bold")
    axes.set_yticks(range(len(probes)), names)
    axes.set(xlim=(-0.5, len(result["stages"]) - 0.5), ylim=(len(probes) - 0.5, -0.5))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    if legend:
        figure.legend(handles=list(legend.values()), loc="outside lower center", ncols=4, columnspacing=1, fontsize=8)
    return figure
