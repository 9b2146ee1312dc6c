"""Build stand-ins for NVIDIA's libraries in FOLDER, on which ONNX Runtime's real CUDA provider runs with no card.

With PYTHONPATH=FOLDER it loads, allocates, launches and captures, and no kernel computes anything.
STAND_IN_GIB sets the card's memory. This needs Linux, gcc and binutils.
"""

import ctypes
import importlib.util
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import click

SOURCE = Path(__file__).with_suffix(".c")
CORE = "libstand_ins.so"
PROVIDER = Path(importlib.util.find_spec("onnxruntime").origin).parent / "capi" / "libonnxruntime_providers_cuda.so"

# What a function does if the C file does not define it. One that matches none of these just succeeds.
BEHAVIOURS = {
    r"cublas.*(gemm|Gemm|geam|copy|scal).*|cublasLtMatmul": "stand_in_launch",
    r"cudnn(\w*Forward|BackendExecute|ReduceTensor|AddTensor)": "stand_in_launch",
    r"cudaMem(set|cpy2D).*|cudaLaunch.*": "stand_in_launch",
    r"cuda\w+Synchronize": "stand_in_synchronise",
    r"(cublas|cudnn|cudaStream|cudaEvent).*Create.*": "stand_in_create",
}


class Counts(ctypes.Structure):
    """A launch is a call that gives the GPU work: a kernel, a copy or a whole graph. A fault would fail on a card."""

    _fields_ = tuple(
        (name, ctypes.c_long)
        for name in (
            *("launches", "kernels", "synchronisations", "bytes_up", "bytes_down"),
            *("allocations", "captures", "faults", "used_bytes"),
        )
    )


def counts() -> dict[str, int]:
    """The totals so far, in a process that runs on the stand-ins."""
    totals = Counts.in_dll(ctypes.CDLL(Path(importlib.util.find_spec("nvidia").origin).with_name(CORE)), "counts")
    return {name: getattr(totals, name) for name, _ in Counts._fields_}


def _wanted() -> dict[str, set[str]]:
    """The functions that the provider and streamd take from each library."""
    wanted = defaultdict(set)
    listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", PROVIDER], text=True)
    for function, library in re.findall(r"U ((?:__)?cu\w+)(?:@(\S+))?", listing):
        wanted[library or "libcuda.so.1"].add(function)
    # The provider opens cuDNN only when it needs it, so those names are among its strings.
    strings = subprocess.check_output(["readelf", "--string-dump=.rodata", PROVIDER])
    wanted["libcudnn.so.9"] = {name.decode() for name in re.findall(rb"\]  (cudnn[A-Z]\w+)\n", strings)}
    wanted["libcuda.so.1"] |= {"cuInit", "cuDeviceGet", "cuDeviceGetName", "cuDeviceTotalMem_v2"}
    wanted["libcurand.so.10"] = set()
    return wanted


def _function(name: str, defined: set[str]) -> str:
    """A jump leaves the arguments where they are, so it needs no prototype."""
    alike = (target for pattern, target in BEHAVIOURS.items() if re.fullmatch(pattern, name))
    target = f"own_{name}" if name in defined else next(alike, None)
    body = f"jmp {target}@PLT" if target else "xor %eax, %eax; ret"
    return f".globl {name}; .type {name}, @function; {name}: {body}\n"


def build(root: Path) -> Path:
    """They form the package `nvidia`, which is where streamd looks for the real ones."""
    folder = root / "nvidia"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "__init__.py").touch()
    gcc = ["gcc", "-shared", "-fPIC", "-O1", "-Wl,-z,noexecstack"]
    subprocess.run([*gcc, SOURCE, f"-Wl,-soname,{CORE}", "-o", folder / CORE], check=True)
    defined = set(re.findall(r"own_(\w+)\(", SOURCE.read_text()))
    for library, functions in _wanted().items():
        link = f"-Wl,-soname,{library},--default-symver,--no-as-needed,-rpath,$ORIGIN"
        command = [*gcc, link, "-x", "assembler", "-", "-x", "none", folder / CORE, "-o", folder / library]
        subprocess.run(command, input="".join(_function(name, defined) for name in functions), text=True, check=True)
    return root


@click.command(help=__doc__)
@click.argument("folder", type=Path)
def main(folder: Path) -> None:
    build(folder)


if __name__ == "__main__":
    main()
