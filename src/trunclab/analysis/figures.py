"""The report's figures. Margins are fixed, because automatic layout would double their cost."""

from collections.abc import Iterator
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from trunclab.analysis.settings import ALGORITHMS, ScoredCell, Setting
from trunclab.analysis.statistics import mean_and_band
from trunclab.analysis.tables import pairs

# Okabe and Ito's colours. Each mode also has its own dashes and marker, for print in grey.
LOOKS: dict[str, tuple[str, Any, str]] = {
    "bootstrap": ("#0072B2", "-", "o"),
    "terminal": ("#D55E00", (0, (4, 1.5)), "s"),
    "zero_target": ("#CC79A7", (0, (1, 1)), "v"),
    "fail_reward": ("#E69F00", (0, (4, 1, 1, 1)), "^"),
    "time_aware": ("#009E73", (0, (7, 1.5)), "D"),
    "drop": ("#56B4E9", (0, (2, 2)), "P"),
}
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a `$` in a label is text
}


CORNER: dict[str, Any] = {"ha": "right", "va": "top", "size": 7, "color": "0.4"}


class Picture(NamedTuple):
    name: str
    caption: str
    figure: Figure


def return_figures(setting: Setting) -> Iterator[Picture]:
    algorithms = {
        algo: drawn
        for algo, cells in setting.algorithms.items()
        if algo in ALGORITHMS and (drawn := [cell for cell in cells if len(cell.curves)])
    }
    caption = "Mean return over seeds with its 95% interval; beneath, their paired difference."
    if len(algorithms) > 1:
        yield Picture("curves", caption, _curves(setting, algorithms))
    if algorithms:
        panels = {"final_return": "final return", "value_bias": "value bias"}
        if any(cell.scores.value_error.notna().any() for cell in setting.cells):
            panels["value_error"] = "error of state values"
        what = "Each seed's return over the last fifth, and its predicted minus obtained value."
        yield Picture("seeds", f"{what} Bars are means.", _seeds(setting, panels))
    for algo, cells in algorithms.items():
        yield Picture(algo, f"{ALGORITHMS[algo]}. {caption}", _curves(setting, {algo: cells}))


def look(mode: str) -> tuple[str, Any, str]:
    return LOOKS.get(mode, ("black", "-", "x"))


def new_figure(setting: Setting, width: float, height: float, cells: list[ScoredCell]) -> Figure:
    """With the setting as its title, and a legend of the modes of `cells`."""
    figure = Figure((width, height))
    title = shorten(
        setting.label if setting.task in setting.label else f"{setting.task} {setting.label}",
        int(13 * width),
        placeholder=" …",
    )
    figure.text(0.5, 1 - 0.08 / height, title, ha="center", va="top", color="0.3")
    modes = list(dict.fromkeys(cell.mode for cell in cells))
    handles = [
        Line2D([], [], color=c, ls=dashes, marker=m, ms=4) for c, dashes, m in map(look, modes)
    ]
    if modes:
        columns = len(modes) if width > 6 else 3
        figure.legend(
            handles, modes, loc="lower center", ncols=columns, handlelength=3, columnspacing=1
        )
    return figure


def add_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Placed in inches."""
    across, up = figure.get_size_inches()
    axes = figure.add_axes((left / across, bottom / up, width / across, height / up))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5 if height > 1.2 else 3, steps=[1, 2, 5, 10]))
    axes.yaxis.set_label_coords(-0.55 / width, 0.5)
    axes.xaxis.set_label_coords(0.5, -0.28 / height)
    return axes


def label_budget(axes: Axes, setting: Setting) -> None:
    axes.set_xlim(0, setting.budget)
    axes.set_xlabel("episode" if setting.unit == "episodes" else "environment step")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_band(axes: Axes, x: Any, curves: Any, mode: str) -> None:
    colour, dashes, _ = look(mode)
    mean, low, high = mean_and_band(curves)
    axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(x, mean, color=colour, linestyle=dashes, marker="." if len(x) == 1 else None)


def _curves(setting: Setting, algorithms: dict[str, list[ScoredCell]]) -> Figure:
    columns, rows = min(len(algorithms), 2), -(-len(algorithms) // 2)
    width = 5.2 if columns == 1 else 3.9
    every = [cell for cells in algorithms.values() for cell in cells]
    has_pairs = any(len(cells) > 1 for cells in algorithms.values())
    strip = 1.05 if has_pairs else 0.0
    height, legend = 2.6 + strip, 0.3 if columns > 1 or len(every) <= 3 else 0.5
    figure = new_figure(setting, width * columns, height * rows + legend + 0.25, every)
    tops, strips = [], []
    for i, (algo, cells) in enumerate(algorithms.items()):
        left, bottom = width * (i % 2) + 0.8, legend + 0.5 + height * (rows - 1 - i // 2)
        tops.append(top := add_axes(figure, left, bottom + strip, width - 1.0, 1.8))
        top.set(title=ALGORITHMS[algo], ylabel="return", xlim=(0, setting.budget))
        for cell in cells:
            draw_band(top, setting.positions, cell.curves.to_numpy(), cell.mode)
        if has_pairs:
            top.set_xticks([])
            strips.append(add_axes(figure, left, bottom, width - 1.0, 0.9))
            _differences(strips[-1], setting, cells)
        label_budget(strips[-1] if has_pairs else top, setting)
    _share_range(tops)
    if has_pairs:
        _share_range(strips)
        _magnify_the_end(strips)
    return figure


def _differences(axes: Axes, setting: Setting, cells: list[ScoredCell]) -> None:
    axes.axhline(0, color="0.4", linewidth=0.6)
    for a, b in pairs(cells):
        if len(paired := (a.curves - b.curves).dropna()):
            draw_band(axes, setting.positions, paired.to_numpy(), b.mode)
        other = b.mode if len(cells) == 2 else "other"
        axes.set_ylabel(f"{a.mode} \N{MINUS SIGN}\n{other}", size=8, labelpad=0, va="center")


def _share_range(group: list[Axes]) -> None:
    lows, highs = zip(*(axes.get_ylim() for axes in group), strict=True)
    for axes in group:
        axes.set_ylim(min(lows), max(highs))


def _magnify_the_end(strips: list[Axes]) -> None:
    """Curves that end on a ceiling differ far less there. Then the scale is linear only near 0."""
    lines = [np.abs(line.get_ydata()) for axes in strips for line in axes.lines[1:]]
    at_the_end = max((line[-len(line) // 5 :].mean() for line in lines), default=0.0)
    widest = np.abs(strips[0].get_ylim()).max()
    if 0 < at_the_end < widest / 10:
        linear = 10 ** max(np.ceil(np.log10(at_the_end)), np.floor(np.log10(widest)) - 2)
        ticks = [sign * linear * 10**power for sign in (-1, 1) for power in range(3)]
        ticks = [0.0, *(tick for tick in ticks if abs(tick) <= widest)]
        for axes in strips:
            axes.set_yscale("symlog", linthresh=linear)
            axes.set_yticks(
                ticks, [f"{tick:g}".replace("-", "\N{MINUS SIGN}") for tick in ticks], size=8
            )
            axes.set_ylim(-widest, widest)
            axes.text(1, 1, f"logarithmic beyond ±{linear:g}", transform=axes.transAxes, **CORNER)


def _seeds(setting: Setting, panels: dict[str, str]) -> Figure:
    figure = new_figure(setting, 7.8, 1.9 * len(panels) + 0.75, setting.cells)
    algorithms = setting.algorithms
    modes = list(dict.fromkeys(cell.mode for cell in setting.cells))
    slot = 0.8 / len(modes)
    for row, (metric, label) in enumerate(reversed(panels.items())):
        axes = add_axes(figure, 0.8, 0.65 + 1.9 * row, 6.8, 1.6)
        for cell in setting.cells:
            if len(values := cell.scores[metric].dropna()):
                colour, _, marker = look(cell.mode)
                centre = (
                    list(algorithms).index(cell.algo) - 0.4 + slot * (modes.index(cell.mode) + 0.5)
                )
                x = centre + slot * 0.7 * ((np.arange(len(values)) + 0.5) / len(values) - 0.5)
                axes.plot(x, values, marker, color=colour, ms=3.5, mew=0, alpha=0.7)
                axes.plot(centre + slot * np.array([-0.42, 0.42]), [values.mean()] * 2, "k", lw=1)
        axes.set_xticks(range(len(algorithms)), [ALGORITHMS.get(name, name) for name in algorithms])
        axes.set(xlim=(-0.5, len(algorithms) - 0.5), ylabel=label)
    return figure
