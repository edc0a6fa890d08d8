"""The error that commands show without a traceback, and words for other errors."""

import re
import traceback
from importlib.util import find_spec

NOT_A_RUN = "{} is not a run; name a folder like <out>/<cell>/seed_0"
UPGRADE = (
    "Plug-ins are now plain torch for one seed; the upgrade step is in CHANGELOG.md, under "
    '"Plug-ins are written for one seed"'
)
# The extra that installs each optional module.
BUILD_BOX2D = "pip install swig setuptools && pip install --no-build-isolation box2d-py && "
EXTRAS = {
    "ale_py": "atari",
    "Box2D": "lunarlander",
    "cv2": "atari",
    "imageio": "watch",
    "minatar": "minatar",
    "mujoco": "mujoco",
    "pygame": "watch",
}


class TrunclabError(Exception):
    """Something the user can put right. The message names the cause and what to do."""


class Abandoned(BaseException):
    """A stop could not wait for the end of a long round or evaluation."""


def where(error: BaseException) -> str:
    """The innermost line of it that is neither ours nor torch's, in brackets."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not frame.f_globals.get("__name__", "").startswith(("trunclab.", "torch.")):
            return f" ({frame.f_code.co_filename}, line {line})"
    return ""


def explain(error: BaseException) -> str:
    """Our own message, or one line on another's error, with the extra that would cure it."""
    if isinstance(error, TrunclabError):
        return str(error)
    text = " ".join(f"{type(error).__name__}: {error}".split())
    if isinstance(error, ImportError) or type(error).__name__ == "DependencyNotInstalled":
        words = re.findall(r"\w+", text.lower().replace("opencv", "cv2"))
        for module, extra in EXTRAS.items():
            if module.lower() in words and find_spec(module) is None:
                build = BUILD_BOX2D * (extra == "lunarlander")
                install = f"{build}pip install '.[{extra}]'"
                return f"{module} is missing; in the trunclab checkout, {install}"
    return text
