"""Agreement in geometry, by image width and height."""

from matplotlib.patches import Patch, Rectangle

from enabler_utils.report.palette import INK, colour_of
from enabler_utils.report.parts import NothingToShow
from enabler_utils.report.plots.canvas import Plot, lighter, plot
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.sweep import SizeResult, Sweep

_MAX_LABELLED_SIDES = 24
_MEANING = {
    Verdict.MATCH: "agree",
    Verdict.DIVERGED: "differ (candidate ≠ reference)",
    Verdict.BLOCKED: "not compared",
    Verdict.NOT_APPLICABLE: "both refuse",
}


@plot
def size_map(sweep: Sweep) -> Plot:
    """Each cell gives its number of image tokens. A frame marks the smallest size that fails."""
    if not sweep.sizes:
        raise NothingToShow("No image size was tried.")
    title = f"Image tokens by image size: {sweep.reference} against {sweep.candidate}"
    figure = Plot(title, " ".join((sweep.summary, *sweep.notes)), 1 + min(0.29 * len(sweep.heights), 7))
    axes, legend, smallest = figure.subplots(), {}, sweep.smallest_failure
    for size in sweep.sizes:
        x, y, differs = sweep.widths.index(size.width), sweep.heights.index(size.height), size in sweep.failures
        colour = lighter(colour_of(size.verdict), 0.65 if differs else 0.25)
        frame = INK if size is smallest else "none"
        axes.add_patch(Rectangle((x - 0.47, y - 0.45), 0.94, 0.9, facecolor=colour, edgecolor=frame, linewidth=2))
        legend[size.verdict.value] = Patch(facecolor=colour, label=_MEANING.get(size.verdict, size.verdict))
        if max(len(sweep.widths), len(sweep.heights)) <= _MAX_LABELLED_SIDES:
            axes.text(x, y, _cell(size), ha="center", va="center", size=6.5, in_layout=False)
    if smallest:
        named = f"smallest failure, {smallest.width}x{smallest.height}"
        legend["smallest"] = Patch(facecolor="none", edgecolor=INK, linewidth=2, label=named)
    axes.set_xticks(range(len(sweep.widths)), map(str, sweep.widths))
    axes.set_yticks(range(len(sweep.heights)), map(str, sweep.heights))
    axes.set(xlabel="width", ylabel="height", xlim=(-0.5, len(sweep.widths) - 0.5))
    axes.set_ylim(-0.5, len(sweep.heights) - 0.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.legend(handles=list(legend.values()), loc="outside lower center", ncols=len(legend))
    return figure


def _cell(size: SizeResult) -> str:
    theirs, ours = (
        "error" if side.failure else "?" if side.lost else str(side.image_tokens or "")
        for side in (size.reference, size.candidate)
    )
    if size.verdict is not Verdict.DIVERGED:
        return ours if size.verdict is Verdict.MATCH else "?" if size.verdict is Verdict.BLOCKED else ""
    if ours == theirs:
        return "≠ layout"
    return f"{ours}≠{theirs}" if len(ours + theirs) < 8 else f"{ours}\n≠{theirs}"
