"""Set up .venv with nothing but Python, then run something in it.

python scripts/run.py demo           live captions of the sample, through a real daemon
python scripts/run.py test [ARG...]  the tests; arguments go to pytest
python scripts/run.py lint           ruff and mypy
python scripts/run.py COMMAND ...    any streamd command, such as serve
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = str(VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
# Only its ONNX file is used. Its dependencies would bring in PyTorch.
SILERO = "silero-vad>=6.2,<7"


def run(*arguments: str, **options: object) -> None:
    if status := subprocess.call([PYTHON, *arguments], **options):
        sys.exit(status)


def set_up(extras: str) -> None:
    """Install once for each state of pyproject.toml, so that later starts work offline."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + f"{ROOT}{SILERO}".encode()).hexdigest()
    stamp = VENV / f"installed{extras}.txt"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing into .venv; this happens once.", file=sys.stderr)
    if not any(VENV.glob("installed*.txt")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    run("-m", "pip", "install", "--editable", f".{extras}", cwd=ROOT, stdout=sys.stderr)
    run("-m", "pip", "install", "--no-deps", SILERO, stdout=sys.stderr)
    stamp.write_text(wanted)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("streamd needs Python 3.11 or later")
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
