"""Run the arms' commands over seeds, side by side, until the claims are settled."""

import os
import re
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from joblib import cpu_count

from trunclab.analysis import sequential
from trunclab.analysis.external import judge_logs
from trunclab.comparison import sources, store
from trunclab.comparison.episodes import played
from trunclab.config.schema import MAX_SEEDS
from trunclab.errors import TrunclabError
from trunclab.harness.launch import Harness, Run, harness, split
from trunclab.progress import Progress
from trunclab.results.files import naming, study_lock

FAILURES_TO_STOP = 3  # of an arm that has no finished run


def parse_arms(texts: Sequence[str]) -> dict[str, list[str]]:
    arms: dict[str, list[str]] = {}
    for text in texts:
        match = re.fullmatch(r"(?s)\s*(\w[\w.+-]{0,60})=\s*(\S.*)", text)
        if not match or match[1].lower() in map(str.lower, arms):
            raise TrunclabError(
                "give each arm a name of its own, of letters, digits and ._+-, and quote it, as in "
                f"'before=python old.py --seed {{seed}}', not {text!r}"
            )
        words = arms[match[1]] = split(match[2])
        if "=" in words[0] or {">", ">>", "|", "&&", "2>&1"} & set(words):
            raise TrunclabError(f"no shell runs {match[2]!r}; begin it with env or sh -c")
    if len(arms) < 2:
        raise TrunclabError("give two arms or more to compare")
    return arms


def run_comparison(
    arms: dict[str, list[str]],
    out: Path,
    seeds: int | None,
    max_seeds: int,
    claims: Sequence[str],
    scale: float | None,
    jobs: int | None,
) -> None:
    """Without a number of `seeds`, it adds them until the claims are settled or at `max_seeds`."""
    if not all(0 < x <= MAX_SEEDS for x in (seeds, max_seeds, jobs) if x is not None):
        raise TrunclabError(f"numbers of seeds and jobs go from 1 to {MAX_SEEDS:,}")
    if not (out / store.QUESTION).exists() and any(out.glob("[!.]*")):
        raise TrunclabError(f"{out} holds other files; give --out a new folder")
    with study_lock(out), naming(out), harness({}, without=out.resolve()) as launcher:
        for arm, words in arms.items():
            _set_aside_older_runs(out, arm, words)
        store.write(out / store.QUESTION, {"arms": list(arms), "claims": claims, "scale": scale})
        runner = Runner(launcher, arms, out, jobs or cpu_count())
        wanted = seeds or min(sequential.STEP, max_seeds)
        while True:
            runner.run(wanted)
            if seeds or wanted >= max_seeds or not (needs := _needs(out, scale)):
                return
            wanted = min(int(sequential.next_count(wanted, max(needs))), max_seeds)


def _needs(out: Path, scale: float | None) -> list[float]:
    judged = judge_logs(store.load(out), scale)[0]
    return sequential.seeds_to_settle([row for pair in judged.pairs for row in pair.claims])


def _set_aside_older_runs(out: Path, arm: str, words: list[str]) -> None:
    folder, command = store.arm_folder(out, arm), shlex.join(words)
    known = store.read(folder / store.ARM_FILE)
    change = known and (
        "its command" if known["command"] != command else sources.changed(known["sources"])
    )
    if change:
        older = next(x for n in count(1) if not (x := out / "older" / f"{arm}-{n}").exists())
        older.parent.mkdir(exist_ok=True)
        folder.rename(older)
        print(
            f"{arm} starts again, as {change} has changed. Its older runs are in {older}.",
            file=sys.stderr,
        )
    if change or not known:
        store.write(folder / store.ARM_FILE, {"command": command, "sources": {}})


class Runner:
    def __init__(self, launcher: Harness, arms: dict[str, list[str]], out: Path, jobs: int) -> None:
        self._launcher, self._arms, self._out, self._jobs = launcher, arms, out, jobs
        # A crash may have had a passing cause, so each command tries such a seed once more.
        self._outcomes = {
            arm: {
                seed: x
                for seed, x in store.outcomes(out, arm).items()
                if x["diverged"] or not store.has_failed(x)
            }
            for arm in arms
        }

    def run(self, seeds: int) -> None:
        """Seeds 0 to `seeds` - 1 of every arm."""
        waiting = [
            (arm, x) for x in range(seeds) for arm in self._arms if x not in self._outcomes[arm]
        ]
        running: dict[tuple[str, int], tuple[Run, float]] = {}
        total, interval = seeds * len(self._arms), 0.5 if sys.stderr.isatty() else 30
        with Progress(
            desc=f"{seeds} seeds",
            total=total,
            initial=total - len(waiting),
            unit="run",
            mininterval=interval,
            miniters=0,
            smoothing=0,
            disable=not waiting,
        ) as bar:
            while waiting or running:
                ended = [job for job, (run, _) in running.items() if run.has_ended]
                while waiting and len(running) - len(ended) < self._jobs:
                    arm, seed = job = waiting.pop(0)
                    words = [word.replace("{seed}", str(seed)) for word in self._arms[arm]]
                    running[job] = self._launcher.start(words, {"role": "recording"}), time.time()
                for job in ended:
                    self._collect(*job, *running.pop(job))
                bar.update(len(ended))
                time.sleep(0.02)

    def _collect(self, arm: str, seed: int, run: Run, started: float) -> None:
        status = run.process.wait() if run.process else 0
        run.stop()
        self._note_sources(arm, run, started)
        folder = store.arm_folder(self._out, arm) / f"seed_{seed}"
        shutil.rmtree(folder, ignore_errors=True)  # of a crashed or interrupted try
        self._keep_files(run, folder / "files")
        own = self._outcomes[arm]
        own[seed] = store.write_run(folder, played(run.read("episodes")), status, run.output)
        shutil.rmtree(run.folder, ignore_errors=True)
        self._launcher.runs.remove(run)
        store.refuse_ignored_seeds(arm, own)
        if status or not own[seed]["episodes"]:
            how = (
                f"failed with status {status}"
                if status
                else "ended no episode of a gym or Gymnasium environment"
            )
            text = (
                f"{arm}, seed {seed}, {how}. Its last output:\n{textwrap.indent(run.output, '  ')}"
            )
            if len(own) >= FAILURES_TO_STOP and all(map(store.has_failed, own.values())):
                raise TrunclabError(f"no run of {arm} has finished. {text}")
            Progress.write(text, sys.stderr)

    def _note_sources(self, arm: str, run: Run, started: float) -> None:
        """The user's folder was copied at the start, but a file elsewhere can be edited midway."""
        path = store.arm_folder(self._out, arm) / store.ARM_FILE
        record = store.read(path)
        for name, seen in sources.used(run, self._launcher, self._arms[arm]):
            now = sources.signature(seen)
            is_fresh = bool(now) and started < seen.stat().st_mtime < time.time()
            if is_fresh or record["sources"].setdefault(name, now) != now:
                raise TrunclabError(f"{name} changed while {arm} ran; run the command again")
        store.write(path, record)

    def _keep_files(self, run: Run, target: Path) -> None:
        """Those that the script wrote, such as its models. The others are links to the copy."""
        home = run.folder / "files" / self._launcher.inner
        for top in (run.folder / "files", run.folder / "elsewhere"):
            for path in (Path(above, name) for above, _, names in os.walk(top) for name in names):
                if not path.is_symlink() and path.is_file() and path.stat().st_nlink == 1:
                    is_own = path.is_relative_to(home)
                    place = target / (
                        path.relative_to(home) if is_own else "elsewhere" / path.relative_to(top)
                    )
                    place.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(path, place)
