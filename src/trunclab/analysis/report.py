"""Write `<out>/report/` from the stored runs."""

import base64
import io
import math
import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd

from trunclab.analysis import caveats, external, findings, folder, glossary, tables
from trunclab.analysis.cells import Cell, load_cells
from trunclab.analysis.comparisons import Judged, judge_study
from trunclab.analysis.figures import STYLE, Sheet, return_figures
from trunclab.analysis.groups import ALGORITHMS, Group, Names, sheets, titles
from trunclab.analysis.statistics import mean_and_band
from trunclab.analysis.sweep_figures import sweep_figures
from trunclab.analysis.value_figures import value_figures
from trunclab.config.schema import Config
from trunclab.errors import TrunclabError
from trunclab.results.events import EventFile
from trunclab.results.files import read_study
from trunclab.results.load import run_folders

MOST_GROUPS_DRAWN = 12
MOST_RANKS_PRINTED = 24


@dataclass(repr=False)
class Report:
    """Prints as its short version, and displays as its page in a notebook."""

    path: Path  # of the page
    text: str
    html: str
    summary: pd.DataFrame
    comparisons: pd.DataFrame
    ranking: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.text}\n\nReport:  {str(self.path).removeprefix(f'{Path.cwd()}{os.sep}')}"

    def _repr_html_(self) -> str:
        return self.html.partition("<body>")[2].rpartition("</body>")[0]


def report(
    out: str | Path,
    compare: str | None = None,
    scale: float | None = None,
    title: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Report:
    """Write the report of a study, or of a folder of Monitor files, and return it.

    `compare` is the swept key to test, by default the study's own. `scale` is the return that
    margins are shares of. `labels` renames modes, algorithms, keys, metrics and axes.
    """
    written = write_report(Path(out).expanduser(), compare, scale, title, labels)
    if not written.summary.seeds.any():
        raise TrunclabError(f"no run in {out} can be used\n{written}")
    return written


def write_report(
    out: Path,
    compare: str | None = None,
    scale: float | None = None,
    title: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Report:
    if scale is not None and not 0 < scale < math.inf:
        raise TrunclabError("the scale must be a positive number")
    is_study = any(out.glob("*/seed_*/config.yaml")) or not external.monitor_files(out)
    if is_study:
        run_folders(out)  # refuses a folder without runs, before anything is written there
    # Runs are read under the lock, so the report that is written last is the newest.
    with folder.held(out) as home:
        found = (
            _judged(out, compare, scale) if is_study else (*external.judge_monitors(out, scale), "")
        )
        return _write(home, *found, title, Names({**ALGORITHMS, **(labels or {})}))


def _write(
    home: Path, judged: Judged, notes: list[str], command: str, title: str | None, names: Names
) -> Report:
    answers = list(findings.answers(judged, names))
    notes += caveats.about_comparisons(judged, names)
    drawn = _groups_to_draw(judged.groups)
    if len(drawn) < len(judged.groups):
        notes.append(f"Curves show {len(drawn)} of {len(judged.groups)}; the tables have all.")

    frames = {
        "summary": tables.summary_table(judged.cells),
        "comparisons": tables.comparison_table(judged),
        "ranking": tables.ranking_table(judged),
    }
    readable = {
        "summary": tables.readable_summary(frames["summary"], names),
        "comparisons": tables.readable_comparisons(frames["comparisons"], names),
        "ranking": tables.readable_ranking(frames["ranking"], names),
    }
    files = {"seeds.csv": tables.as_csv(tables.seed_table(judged.cells)).encode()}
    for name, table in readable.items():
        files[f"{name}.csv"] = tables.as_csv(frames[name]).encode()
        files[f"{name}.md"] = tables.as_markdown(table).encode()
        files[f"{name}.tex"] = tables.as_latex(table).encode()
    figures = list(_figures(judged, drawn, names, title, files))

    for name in folder.taken(home, list(files)):
        notes.append(f"{name} was not written, because a file of yours has that name.")
        del files[name]
    page = _template().render(
        study=home.parent.resolve().name,
        title=title or glossary.question(judged, names),
        runs=int(frames["summary"].seeds.sum()),
        answers=answers,
        command=command,
        notes=notes,
        words=glossary.words(judged, names),
        settings=glossary.settings(judged.cells),
        figures=figures,
        tables=readable,
        is_paired=all(cell.is_paired for cell in judged.cells),
    )
    folder.replace_files(home, files | {"index.html": page.encode()})
    _write_aggregates(home / "aggregate", judged.cells)
    text = _terminal_text(readable, answers, notes, command)
    return Report(home / "index.html", text, page, **frames)


def _judged(out: Path, compare: str | None, scale: float | None) -> tuple[Judged, list[str], str]:
    """Also notes on the runs, and what would settle the study if it is not settled."""
    runs, cells = load_cells(out)
    study = read_study(out)
    judged = judge_study(cells, study, compare, scale)
    notes = list(caveats.about_runs(runs, cells))
    if not findings.is_unsettled(judged):
        return judged, notes, ""
    words = ["seeds=auto"]
    if compare and compare != study.get("compare"):
        words.append(f"compare={compare}")
    if (most := max(len(cell.runs) for cell in cells)) >= Config.max_seeds:
        words.append(f"max_seeds={2 * most}")
    command = study.get("command") or f"<your command> {shlex.quote(f'out={out}')}"
    return judged, notes, f"{command} {shlex.join(words)}"


def _groups_to_draw(groups: list[Group]) -> list[Group]:
    """Those that hold a comparison come first, then those that score best."""

    def rank(group: Group) -> tuple[bool, float]:
        scores = pd.concat([cell.scores.eval_return for cell in group.arms.values()]).dropna()
        return not group.pairs, -scores.mean() if len(scores) else math.inf

    chosen = sorted(groups, key=rank)[:MOST_GROUPS_DRAWN]
    return [group for group in groups if group in chosen]


def _figures(
    judged: Judged, drawn: list[Group], names: Names, title: str | None, files: dict[str, bytes]
) -> Iterator[dict[str, str]]:
    """Adds their files to `files`."""
    every = [sheet for sheet in sheets(judged.groups) if set(sheet) & set(drawn)] if drawn else []
    with matplotlib.rc_context(STYLE):
        for index, groups in enumerate(every, 1):
            own_title, labels = titles(groups, names)
            heading = f"{title}: {own_title}" if title and len(every) > 1 else title or own_title
            sheet = Sheet(heading, {g: labels[g] for g in groups if g in drawn}, names)
            pairs = [pair for pair in judged.pairs if pair.group in labels]
            pictures = [*sweep_figures(sheet, pairs), *return_figures(sheet), *value_figures(sheet)]
            for name, caption, figure in pictures:
                stem = f"figure-{name}" if len(every) == 1 else f"figure-{index}-{name}"
                png, pdf = io.BytesIO(), io.BytesIO()
                figure.savefig(png, format="png", dpi=160, pil_kwargs={"compress_level": 3})
                figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
                files |= {f"{stem}.png": png.getvalue(), f"{stem}.pdf": pdf.getvalue()}
                yield {
                    "file": stem,
                    "caption": caption,
                    "size": "wide" if figure.get_figwidth() > 6 else "half",
                    "data": base64.b64encode(png.getbuffer()).decode(),
                }


def _write_aggregates(home: Path, cells: list[Cell]) -> None:
    """TensorBoard cannot average runs, so each cell gets three that are its mean and interval."""
    written = set()
    for cell in (cell for cell in cells if len(cell.curves)):
        steps = cell.positions.astype(int).tolist()
        lines = mean_and_band(cell.curves.to_numpy())[: 3 if len(cell.curves) > 1 else 1]
        for name, line in zip(("mean", "ci_low", "ci_high"), lines, strict=False):
            events = EventFile(home / cell.name.replace("/", "-") / name)
            events.add_scalars(["episode/return"], steps, line[:, None].tolist())
            written.add(events.path.parent)
    folder.clear_events(home, kept=written)


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("trunclab.analysis", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template("page.html")


def _terminal_text(
    readable: dict[str, pd.DataFrame], answers: list[Any], notes: list[str], command: str
) -> str:
    summary = readable["summary"]
    lines = summary.to_string(index=False).split("\n") if len(summary) else []
    for title, findings_of, advice in answers:
        lines += ["", title]
        for heading, sentence, measure, sizes in findings_of:
            lines.append(f"  {heading}: {sentence}")
            if sizes:
                grid = pd.DataFrame(sizes[1:], columns=sizes[0]).to_string(index=False)
                lines += [f"    {line}" for line in (f"{measure}:", *grid.split("\n"))]
        lines.append(f"  What to do: {advice}")
    ranking = readable["ranking"]
    if 0 < len(ranking) <= MOST_RANKS_PRINTED:
        lines += ["", *ranking.to_string(index=False).split("\n")]
    lines += [""] * bool(notes) + [f"Note: {note}" for note in notes]
    if command:
        lines += ["", "Not settled yet. To add the seeds that it needs:", f"  {command}"]
    # Control characters in a label must not reach the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
