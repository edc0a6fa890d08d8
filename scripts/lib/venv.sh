# Sourced by the scripts: go to the checkout, and install the pinned versions into .venv once.
# PYTHON names the interpreter that makes it, and TORCH_INDEX another index for torch.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# use_venv [EXTRA]
use_venv() {
    local bin=.venv/bin python
    python=$(command -v "python$(cat .python-version)" || echo python3)
    case $OSTYPE in msys* | cygwin*) bin=.venv/Scripts python=python ;; esac # Git Bash
    if [ ! -x "$bin/pip" ]; then
        "${PYTHON:-$python}" -c 'import sys; sys.exit(sys.version_info < (3, 14))' || {
            echo "error: trunclab needs Python 3.14 or later; name one with PYTHON=/path/to/python" >&2
            exit 2
        }
        "${PYTHON:-$python}" -m venv .venv
    fi
    export PATH="$PWD/$bin:$PATH"
    local stamp=".venv/installed-${1:-base}" wanted
    wanted=$(cat pyproject.toml constraints.txt | cksum)
    if [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$wanted" ]; then
        cat >&2 <<END
Installing into .venv, which takes a few minutes the first time. On Linux PyPI's torch brings
several GB of CUDA libraries. For the much smaller CPU build, stop this and run:
    TORCH_INDEX=https://download.pytorch.org/whl/cpu $0
END
        if [ -n "${TORCH_INDEX:-}" ]; then
            pip install --constraint constraints.txt --no-deps --index-url "$TORCH_INDEX" torch >&2
        fi
        case ${1:-} in dev | *lunarlander*) # Box2D has no wheel, and does not say that it needs swig
            pip install --constraint constraints.txt swig setuptools >&2
            pip install --constraint constraints.txt --no-build-isolation box2d-py >&2 ;;
        esac
        pip install --constraint constraints.txt --editable ".${1:+[$1]}" >&2
        echo "$wanted" >"$stamp"
    fi
}
