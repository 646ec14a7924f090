"""Stages by probes."""

from matplotlib.patches import Patch, Rectangle

from enabler_utils.comparison.results import Comparison
from enabler_utils.report import wording
from enabler_utils.report.palette import INK, colour_of
from enabler_utils.report.plots.canvas import Plot, label, lighter, plot

_MAX_PROBES = 45
_STRENGTH = {"diverged": 0.7, "inherited": 0.2, "n/a": 0.1}
_MEANING = {
    "match": "match: float noise",
    "close": "close: harmless cause",
    "inherited": "inherited from an earlier stage",
    "n/a": "not applicable",
}


@plot
def overview(comparison: Comparison) -> Plot:
    """Each probe's verdict and error at each stage. A frame marks its first divergence."""
    result = comparison.as_dict()
    probes = wording.gravest_probes(result["probes"], _MAX_PROBES)
    subtitle = f"{wording.scope(result)}. Numbers are the relative error of the worst row. "
    subtitle += wording.left_out(len(probes), len(result["probes"]))
    figure = Plot(wording.headline(result), subtitle, 0.7 + len(probes) * (0.4 if len(probes) < 10 else 0.26))
    axes, legend = figure.subplots(), {}
    for row, probe in enumerate(probes):
        for column, stage in enumerate(probe["stages"]):
            word = wording.verdict_word(stage)
            first = (probe["first_divergence"] or {}).get("stage") == stage["stage"]
            colour = lighter(colour_of(stage["verdict"]), _STRENGTH.get(word, 0.35))
            frame = INK if first else "none"
            axes.add_patch(Rectangle((column - 0.48, row - 0.44), 0.96, 0.88, fc=colour, ec=frame, linewidth=2))
            own = word == "diverged" and stage["origin"] == "own" and not first
            text = f"{'diverged, own' if own else word} {wording.number(stage['error'])}".strip()
            axes.text(column, row, text, ha="center", va="center", size=7.5, weight="bold" if first else "normal")
            legend[word] = Patch(facecolor=colour, label=_MEANING.get(word, word))
            if first:
                legend["first"] = Patch(facecolor="none", edgecolor=INK, linewidth=2, label="first divergence")
    names = [label(probe["name"], 26) + (" (accepted)" if probe["accepted"] else "") for probe in probes]
    axes.set_xticks(range(len(result["stages"])), [stage["stage"] for stage in result["stages"]], weight="bold")
    axes.set_yticks(range(len(probes)), names)
    axes.set(xlim=(-0.5, len(result["stages"]) - 0.5), ylim=(len(probes) - 0.5, -0.5))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    figure.legend(handles=list(legend.values()), loc="outside lower center", ncols=len(legend), columnspacing=1.2)
    return figure
