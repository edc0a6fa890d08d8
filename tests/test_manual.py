"""The manual's notebook runs, and its links lead somewhere."""

import json
import re
import subprocess
import sys

import pytest
from support import ROOT

import trunclab

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_notebook_reaches_the_verdict_and_the_values_that_it_derives(tmp_path):
    cells = json.loads((ROOT / "docs/tutorial.ipynb").read_bytes())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    script = f"{code}\nassert not audit.faults"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    values = [float(each) for each in re.findall(r"(?:worth|retiring) ([\d.]+\d)", printed)]
    assert values == pytest.approx([20, 8, 1 + 0.95 / (1 - 0.95 * 8 / 9), 8], rel=0.1)
    rows = trunclab.report(tmp_path / "outputs/job").comparisons.set_index("metric")
    assert (rows.verdict["final_return"], rows.difference["eval_return"]) == ("higher", 2)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]
