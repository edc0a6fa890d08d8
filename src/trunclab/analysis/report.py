"""Write `<out>/report/` from the stored runs."""

import base64
import io
import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd

from trunclab.analysis import findings, tables
from trunclab.analysis.figures import STYLE, return_figures
from trunclab.analysis.metrics import METRICS
from trunclab.analysis.settings import ALGORITHMS, Setting, load_settings
from trunclab.analysis.statistics import mean_and_band
from trunclab.analysis.value_figures import value_figures
from trunclab.results.events import EventFile
from trunclab.results.files import atomic, study_lock, write_text

MOST_SETTINGS_DRAWN = 12
TERMINAL_COLUMNS = {
    "setting": "setting",
    "algo": "algo",
    "truncation_mode": "mode",
    "seeds": "seeds",
    "final_return_mean": "final return",
    "final_return_sd": "sd",
    "final_return_iqm": "IQM",
    "eval_return_mean": "greedy",
    "value_bias_mean": "value bias",
    "timeout_fraction": "timeouts",
}


def write_report(out: Path, return_scale: float | None = None) -> str:
    """Returns the short version, for a terminal."""
    runs, settings = load_settings(out)
    summary = tables.summary_table(settings)
    comparisons = tables.comparison_table(settings, return_scale)
    answers, caveats = findings.answers(comparisons), findings.caveats(runs, settings)
    drawn = _settings_to_draw(settings)
    if len(drawn) < len(settings):
        caveats.append(
            f"Figures show {len(drawn)} of {len(settings)} settings; the tables have all."
        )

    folder = out / "report"
    with study_lock(folder):
        write_text(folder / "summary.csv", tables.as_csv(summary))
        write_text(folder / "seeds.csv", tables.as_csv(tables.seed_table(settings)))
        write_text(folder / "comparisons.csv", tables.as_csv(comparisons))
        _write_aggregates(folder / "aggregate", settings)
        for stale in chain(folder.glob("figure-*.png"), folder.glob("figure-*.pdf")):
            stale.unlink()
        page = _template().render(
            study=out.resolve().name,
            runs=len(runs),
            answers=answers,
            caveats=caveats,
            figures=list(_write_figures(folder, drawn)),
            summary=summary.to_dict("records"),
            comparisons=comparisons.groupby(["setting", "a", "b"], sort=False),
            family=int(comparisons.p.notna().sum()),
            metrics=METRICS,
            algorithms=ALGORITHMS,
        )
        write_text(folder / "index.html", page)
    return _terminal_text(summary, answers, caveats)


def number(value: float) -> str:
    if pd.isna(value):
        return "-"
    return (
        f"{value:.0f}"
        if abs(value) >= 1000
        else f"{value:.4g}"
        if abs(value) >= 10
        else f"{value:.3g}"
    )


def _settings_to_draw(settings: list[Setting]) -> list[Setting]:
    """Those that compare modes come first, then those that score best."""

    def rank(setting: Setting) -> tuple[bool, float]:
        scores = pd.concat([cell.scores.eval_return for cell in setting.cells]).dropna()
        compares = len({cell.mode for cell in setting.cells}) > 1
        return not compares, -scores.mean() if len(scores) else float("inf")

    return sorted(sorted(settings, key=rank)[:MOST_SETTINGS_DRAWN], key=lambda each: each.label)


def _write_figures(folder: Path, settings: list[Setting]) -> Iterator[dict[str, str]]:
    with matplotlib.rc_context(STYLE):
        for index, setting in enumerate(settings, 1):
            prefix = "figure" if len(settings) == 1 else f"figure-{index}"
            for name, caption, figure in chain(return_figures(setting), value_figures(setting)):
                png = io.BytesIO()
                figure.savefig(png, format="png", dpi=160, pil_kwargs={"compress_level": 3})
                with atomic(folder / f"{prefix}-{name}.png") as file:
                    file.write(png.getbuffer())
                with atomic(folder / f"{prefix}-{name}.pdf") as file:
                    figure.savefig(file, format="pdf", metadata={"CreationDate": None})
                yield {
                    "file": f"{prefix}-{name}",
                    "caption": caption,
                    "setting": setting.label,
                    "size": "wide" if figure.get_figwidth() > 6 else "half",
                    "data": base64.b64encode(png.getbuffer()).decode(),
                }


def _write_aggregates(folder: Path, settings: list[Setting]) -> None:
    """TensorBoard cannot average runs, so each cell gets three that are its mean and interval."""
    shutil.rmtree(folder, ignore_errors=True)
    for setting in settings:
        steps = setting.positions.astype(int).tolist()
        for cell in (cell for cell in setting.cells if len(cell.curves)):
            lines = mean_and_band(cell.curves.to_numpy())[: 3 if len(cell.curves) > 1 else 1]
            for name, line in zip(("mean", "ci_low", "ci_high"), lines, strict=False):
                events = EventFile(folder / cell.name / name)
                events.add_scalars(["episode/return"], steps, line[:, None].tolist())


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("trunclab.analysis", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["number"] = number
    return environment.get_template("page.html")


def _terminal_text(summary: pd.DataFrame, answers: list[Any], caveats: list[str]) -> str:
    table = summary[list(TERMINAL_COLUMNS)].rename(columns=TERMINAL_COLUMNS)
    if not table.setting.any():
        table = table.drop(columns="setting")
    lines = table.to_string(index=False, float_format=number, na_rep="-").splitlines()
    for title, sentences in answers:
        lines += ["", title, *(f"  {heading}: {sentence}" for heading, sentence in sentences)]
    lines += [""] * bool(caveats) + [f"Note: {caveat}" for caveat in caveats]
    # Control characters in a label must not reach the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
