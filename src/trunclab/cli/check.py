"""trunclab-check: audit how an environment ends its episodes."""

import argparse
import re
import shlex
import sys
import textwrap
from statistics import median
from typing import TYPE_CHECKING

from trunclab.cli.common import command

if TYPE_CHECKING:
    from trunclab.audit.checks import Audit

ADVICE = """\
Which mode is right depends on why the limit is there.
  bootstrap   The limit only serves training, and the real task goes on.
  time_aware  The deadline is part of the task, so the agent should see the time that is left.
To see whether it matters here:"""


def main() -> None:
    parser = argparse.ArgumentParser(
        "trunclab-check",
        description="Audit how an environment ends its episodes.",
        epilog="Exits with 0 if no fault was found, 1 on a fault, and 2 if it could not run.",
    )
    parser.add_argument(
        "env_id", metavar="ENV_ID", help="an id, module:Id, or env.factory=module:f"
    )
    parser.add_argument("settings", nargs="*", help="as in training, such as env.time_limit=100")
    parser.add_argument("--seconds", type=float, default=4.0, help="of random play, at most (4)")
    arguments = parser.parse_intermixed_args()
    if not 0 < arguments.seconds <= 600:
        parser.error("--seconds must be above 0 and at most 600")
    with command():
        from trunclab.audit.checks import audit
        from trunclab.presets import make_config

        first = arguments.env_id if "=" in arguments.env_id else f"env.id={arguments.env_id}"
        overrides = [first, *arguments.settings]
        if not any(word.startswith("env=") for word in overrides):
            overrides.insert(0, "env=gym")
        settings = make_config(*overrides).env
        result = audit(settings, arguments.seconds)
        print(_text(settings.name, result, overrides))
        sys.exit(any(finding.level == "fault" for finding in result.findings))


def _text(name: str, result: "Audit", overrides: list[str]) -> str:
    limit = f"a limit of {result.limit} steps" if result.limit else "no registered limit"
    lines = [f"{name} has {limit}. In {len(result.episodes)} episodes of random play:"]
    for ending, lengths in result.endings.items():
        lines.append(
            f"  {len(lengths) / len(result.episodes):6.1%} {ending:<14} after {min(lengths)} to "
            f"{max(lengths)} steps (median {median(lengths):.0f})"
        )
    lines.append("")
    for level, text in sorted(result.findings, key=lambda finding: finding.level != "fault"):
        lines += textwrap.wrap(
            text, 100, initial_indent=f"{level.upper():<9}", subsequent_indent=" " * 9
        )
    if not any(finding.level == "fault" for finding in result.findings):
        lines.append("No fault found.")
    if result.limit is None:
        timeouts = result.endings.get("timed out", [])
        overrides = [*overrides, f"env.time_limit={max(timeouts, default=500)}"]
    # Hydra wants a + before a key that conf/ does not list.
    overrides = [re.sub(r"^\+*(?=\w+\.kwargs\.)", "++", word) for word in overrides]
    sweep = shlex.join([*overrides, "truncation_mode=bootstrap,terminal,time_aware"])
    return "\n".join([*lines, "", ADVICE, f"  trunclab-train -m {sweep}"])
