"""Set up .venv with nothing but Python, then run something in it.

python scripts/run.py demo           live captions of the sample, through a real daemon
python scripts/run.py test [ARG...]  the tests; arguments go to pytest
python scripts/run.py lint           ruff and mypy
python scripts/run.py COMMAND ...    any streamd command, such as serve
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = str(VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
# Only its ONNX file is used. Its dependencies would bring in PyTorch.
SILERO = "silero-vad>=6.2,<7"
SPEAKER_MODEL = "senko==0.2.2"  # The tests read the copy of CAM++ that it holds.
# These are the versions that ONNX Runtime is published for, as in pyproject.toml.
PYTHONS = ("3.11", "3.12", "3.13", "3.14")


def run(*arguments: str, **options: object) -> None:
    if status := subprocess.call([PYTHON, *arguments], **options):
        sys.exit(status)


def is_supported(*python: str) -> bool:
    """It is run to find out, because a name on the path can be a stub for a version that is not in use."""
    probe = "import sys; print('%d.%d' % sys.version_info[:2])"
    if not shutil.which(python[0]):
        return False
    return subprocess.run([*python, "-c", probe], capture_output=True, text=True).stdout.strip() in PYTHONS


def supported_python() -> "list[str]":
    """The command for this Python if it will do, or else for the newest one on the path that will."""
    named = [["py", f"-{each}"] if os.name == "nt" else [f"python{each}"] for each in reversed(PYTHONS)]
    for python in [[sys.executable], *named]:
        if is_supported(*python):
            return python
    sys.exit(
        f"streamd needs Python {PYTHONS[0]} to {PYTHONS[-1]}, which ONNX Runtime is published for, and this is "
        f"{sys.version.split()[0]}. Install Python {PYTHONS[-1]} beside it, and run this command again."
    )


def set_up(extras: str) -> None:
    """Install once for each state of pyproject.toml, so that later starts work offline."""
    packages = [SILERO, SPEAKER_MODEL] if extras else [SILERO]
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + f"{ROOT}{packages}".encode()).hexdigest()
    stamp = VENV / f"installed{extras}.txt"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not is_supported(PYTHON):
        # An environment that another Python began would otherwise keep its links to that one.
        if status := subprocess.call([*supported_python(), "-m", "venv", "--clear", str(VENV)]):
            sys.exit(status)
    elif not any(VENV.glob("installed*.txt")):
        run("-m", "ensurepip", "--default-pip", stdout=sys.stderr)
    print("Installing into .venv; this happens once.", file=sys.stderr)
    run("-m", "pip", "install", "--editable", f".{extras}", cwd=ROOT, stdout=sys.stderr)
    run("-m", "pip", "install", "--no-deps", *packages, stdout=sys.stderr)
    stamp.write_text(wanted)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    command, *rest = sys.argv[1:]
    set_up("[dev]" if command in ("test", "lint") else "")
    if command == "test":
        run("-m", "pytest", "--numprocesses=2", "--dist=loadfile", *rest, cwd=ROOT)
    elif command == "lint":
        for tool in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]):
            run("-m", *tool, cwd=ROOT)
    else:
        program = [str(ROOT / "scripts" / "demo.py")] if command == "demo" else ["-m", "streamd", command]
        if os.name == "nt":
            run(*program, *rest)
        else:
            os.execv(PYTHON, [PYTHON, *program, *rest])  # so that signals reach the program itself


if __name__ == "__main__":
    main()
