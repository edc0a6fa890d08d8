# Sourced by the scripts: go to the checkout, and install the pinned versions into .venv once.
# PYTHON names the interpreter that makes it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# use_venv [EXTRA]
use_venv() {
    if [ ! -x .venv/bin/pip ]; then
        "${PYTHON:-python3}" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || {
            echo "error: trunclab needs Python 3.11 to 3.13; name one with PYTHON=python3.12" >&2
            exit 2
        }
        "${PYTHON:-python3}" -m venv .venv
    fi
    local stamp=".venv/installed-${1:-base}" wanted
    wanted=$(cat pyproject.toml constraints.txt | cksum)
    if [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$wanted" ]; then
        echo "Installing into .venv, which takes a few minutes the first time." >&2
        .venv/bin/pip install --quiet --constraint constraints.txt torch==2.13.0 --editable ".${1:+[$1]}"
        echo "$wanted" >"$stamp"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}
