"""For a release: list the learner's files as those whose Python may be skipped (jit/sealed.py)."""

import json
import subprocess
import sys

from trunclab.jit.sealed import PACKAGE, SEALS, digests

PROOF = "tests/test_own_code.py::test_skipping_our_own_python_changes_no_bit"

files = sorted(f for part in ("algorithms", "nn", "data") for f in (PACKAGE / part).glob("*.py"))
modules = [f"trunclab.{file.parent.name}.{file.stem}" for file in files]
seals = {module: digests(module) for module in modules}
if sys.argv[1:] == ["--check"]:
    sys.exit(seals != json.loads(SEALS.read_bytes()) and "the learner was edited since .ci/seal.py")
if sys.argv[1:] == ["--force"] or not subprocess.call(
    [sys.executable, "-m", "pytest", "-q", PROOF]
):
    SEALS.write_text(json.dumps(seals, indent=2) + "\n")
