"""For a release: list the learner's files as those whose Python may be skipped (jit/sealed.py)."""

import json
import subprocess
import sys

from trunclab.jit.sealed import PACKAGE, SEALS, digest

PROOF = "tests/test_own_code.py::test_skipping_our_own_python_changes_no_bit"

files = sorted(f for part in ("algorithms", "nn", "data") for f in (PACKAGE / part).glob("*.py"))
seals = {file.relative_to(PACKAGE).as_posix(): digest(file) for file in files}
if sys.argv[1:] == ["--check"]:
    sys.exit(seals != json.loads(SEALS.read_bytes()) and "the learner was edited since .ci/seal.py")
if sys.argv[1:] == ["--force"] or not subprocess.call(
    [sys.executable, "-m", "pytest", "-q", PROOF]
):
    SEALS.write_text(json.dumps(seals, indent=2) + "\n")
