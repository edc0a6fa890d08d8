"""The atlas's figures, from the rows of `atlas_rule.outcomes`."""

from itertools import groupby, product

import matplotlib
import numpy as np
import pandas as pd
from atlas_design import DESIGN, TASKS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from trunclab.analysis.figures import STYLE
from trunclab.analysis.groups import ALGORITHMS

KINDS = {
    "endless": "never terminates",
    "survival": "survival",
    "goal": "reaching a goal",
    "deadline": "true deadline",
}
TARGETS = {
    "terminal": "r",
    "leak": "r + γV(next start)",  # noqa: RUF001
    "last_value": "r + γV(last state)",  # noqa: RUF001
    "drop": "not learned from",
    "time_aware": "r, with a clock",
}
MARGIN = 100 * DESIGN["margin"]
COLOURS = {"ppo": "#0072B2", "sac": "#D55E00", "td3": "#009E73", "dqn": "#CC79A7"}
EQUAL, OPEN = "#E4E4E4", "#9A9A9A"


@matplotlib.rc_context(STYLE)
def map_figure(greedy: pd.DataFrame) -> Figure:
    """A row for each task and algorithm, and a column for each mode and limit."""
    greedy = greedy[greedy.part == "map"]
    lines = sorted(
        set(zip(greedy.kind, greedy.task, greedy.algo, strict=True)),
        key=lambda line: ([*KINDS].index(line[0]), [*TASKS].index(line[1]), line[2]),
    )
    figure = Figure(figsize=(9.6, 1.9 + 0.28 * (len(lines) + 4)), layout="constrained")
    axes, y = figure.subplots(), 0.0
    for kind, own in groupby(lines, key=lambda line: line[0]):
        axes.text(-4.9, y + 0.1, KINDS[kind], weight="bold", va="center")
        for _, task, algo in own:
            y += 1
            title, limits = TASKS[task]["title"], TASKS[task]["limits"]
            axes.text(-4.7, y, f"{title}, {ALGORITHMS[algo]}", va="center")
            axes.text(-0.65, y, " / ".join(map(str, limits)), ha="right", va="center", color="0.35")
            for row in greedy[(greedy.task == task) & (greedy.algo == algo)].itertuples():
                x = 2.25 * [*TARGETS].index(row.b) + limits.index(row.time_limit)
                _tile(axes, x, y, row)
        y += 1.1
    axes.text(-0.65, 0.1, "trained at", ha="right", va="center", color="0.35")
    for (index, mode), short in product(enumerate(TARGETS), (0, 1)):
        x = 2.25 * index
        axes.text(x + short, 0.1, ("full", "short")[short], ha="center", va="center", color="0.35")
        if not short:
            axes.text(x + 0.5, -1.3, mode, ha="center", va="center", weight="bold", size=10)
            axes.text(x + 0.5, -0.65, TARGETS[mode], ha="center", va="center", size=8)
    axes.set(xlim=(-4.9, 10.55), ylim=(y - 0.4, -1.9))
    axes.set_axis_off()
    figure.suptitle(
        "What each treatment of a timeout costs, against bootstrapping\n"
        "greedy return lost at the full limit, in % of the way from a random policy to a good one",
        size=10.5,
    )
    key = {
        "worse": Patch(facecolor=_colour(50)),
        "better": Patch(facecolor=_colour(-50)),
        f"the same, within {MARGIN:g}%": Patch(facecolor=EQUAL),
        "? not settled": Patch(facecolor="white", edgecolor=OPEN),
        "blank: not run": Patch(visible=False),
    }
    figure.legend(key.values(), key, loc="outside lower center", ncols=6, columnspacing=1)
    return figure


def _tile(axes: Axes, x: float, y: float, row: tuple) -> None:
    size = f"{round(row.cost)}".replace("-", "\N{MINUS SIGN}")
    face, edge, ink, text = {
        "same": (EQUAL, "none", "black", size),
        "open": ("white", OPEN, "0.35", f"{size}?"),
        "no answer": ("white", "none", "0.35", "n/a"),
    }.get(
        row.outcome, (_colour(row.cost), "none", "white" if abs(row.cost) > 45 else "black", size)
    )
    axes.add_patch(Rectangle((x - 0.47, y - 0.44), 0.94, 0.88, fc=face, ec=edge, lw=0.6))
    axes.text(x, y + 0.04, text, ha="center", va="center", color=ink)


def _colour(cost: float) -> tuple:
    depth = 0.15 + 0.7 * np.sqrt(min(abs(cost), 100) / 100)
    return matplotlib.colormaps["Oranges" if cost > 0 else "Blues"](depth)


@matplotlib.rc_context(STYLE)
def offset_figure(greedy: pd.DataFrame) -> Figure:
    """What `terminal` costs as a constant is added to every reward."""
    figure, key = Figure(figsize=(9.6, 3.3), layout="constrained"), {}
    greedy = greedy[greedy.b == "terminal"]
    varied = greedy[greedy.part == "offsets"].groupby(["task", "time_limit", "gamma"], sort=False)
    panels = figure.subplots(1, len(varied), sharey=True, squeeze=False)[0]
    for axes, ((task, limit, gamma), _) in zip(panels, varied, strict=True):
        own = greedy.query("task == @task and time_limit == @limit and gamma == @gamma")
        own = own.query("part != 'settings' and algo != 'td3'").sort_values("reward_offset")
        for algo, line in own.groupby("algo"):
            below = 100 * (line.difference - line.ci_low) / line.span  # an interval may be lopsided
            key[ALGORITHMS[algo]] = axes.errorbar(
                line.reward_offset, line.cost, (below, line.radius), c=COLOURS[algo], marker="o",
                ms=4, elinewidth=0.5,
            )[0]  # fmt: skip
        axes.axhspan(-MARGIN, MARGIN, color=EQUAL, lw=0)
        axes.set_title(f"{TASKS[task]['title']}\nlimit {limit}, discount {gamma}", size=8)
    panels[0].set(ylabel="cost of terminal, in % of the span", ylim=(-25, 135))
    figure.supxlabel("constant added to every reward", size=9)
    figure.legend(key.values(), key, loc="outside right upper")
    return figure


@matplotlib.rc_context(STYLE)
def forecast_figure(cases: pd.DataFrame, name: str, threshold: float) -> Figure:
    """What `terminal` cost, against the forecast from the runs of `bootstrap`."""
    figure, key = Figure(figsize=(9.6, 3.3), layout="constrained"), {}
    titles = {"form": "tasks that it was chosen on", "test": "held-out tasks"}
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (role, title) in zip(panels, titles.items(), strict=True):
        for algo, own in cases[cases.role == role].groupby("algo"):
            key[ALGORITHMS[algo]] = axes.scatter(own.forecast, own.cost, 18, COLOURS[algo])
        axes.axhline(100 * DESIGN["harm"], color=OPEN, lw=0.7)
        axes.axvline(threshold, color=OPEN, lw=0.7)
        axes.set_xscale("symlog", linthresh=0.1)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=title, xlabel=f"false reward / TD error ({name})")
    panels[0].set(ylabel="cost of terminal, in % of the span", xlim=(-0.01, None))
    figure.legend(key.values(), key, loc="outside right upper")
    return figure
