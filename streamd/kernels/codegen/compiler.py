"""Makes machine code from a program. `library` runs this in a process of its own, so the daemon never loads Numba.

Numba translates the program once, into LLVM code that suits any processor. Each target then links in its own
innermost loops, and LLVM optimises the whole.
"""

import json
import shutil
import sys
from importlib import import_module
from pathlib import Path

from llvmlite import binding as llvm

from streamd.kernels.targets import NAP, Target

_INLINING_THRESHOLD = 400


def translate(program: str, out: Path) -> None:
    # Numba links each kernel as it is imported. That copy never runs, so any address will do.
    llvm.add_symbol(NAP, 1)
    from streamd.kernels.codegen import language

    import_module(program)
    whole = llvm.parse_assembly("")
    for name, function in language.exported.items():
        module = llvm.parse_assembly(function.inspect_llvm())
        exported = module.get_function(function.native_name)
        # A weak definition gives way to a target's own.
        exported.name, exported.linkage = name, llvm.Linkage.weak_any
        whole.link_in(module)
    (out / "kernels.bc").write_bytes(whole.as_bitcode())
    (out / "entries.json").write_text(json.dumps(language.entries))


def specialise(translated: Path, target: Target, triple: str, out: Path) -> None:
    from streamd.kernels.codegen.instructions import INSTRUCTION_SETS
    from streamd.kernels.codegen.tiles import fast_loops

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    features = ",".join(f"+{feature}" for feature in target.features)
    machine = llvm.Target.from_triple(triple).create_target_machine(target.cpu, features, opt=3, jit=True)
    modules = [llvm.parse_bitcode((translated / "kernels.bc").read_bytes())]
    if target.tiles != "plain":
        modules.append(llvm.parse_assembly(str(fast_loops(INSTRUCTION_SETS[target.tiles]))))
    for module in modules:
        module.triple, module.data_layout = triple, str(machine.target_data)
    whole = modules[0]
    for module in modules[1:]:
        whole.link_in(module)
    entries = json.loads((translated / "entries.json").read_bytes())
    for value in (*whole.functions, *whole.global_variables):
        if not value.is_declaration and not value.name.startswith("llvm."):
            value.linkage = llvm.Linkage.external if value.name in entries else llvm.Linkage.internal
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = False
    options.inlining_threshold = _INLINING_THRESHOLD
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(whole, passes)
    # LLVM's loader silently binds no symbol at all if one is missing, and the first nap would then crash.
    needed = (each.name for each in whole.functions if each.is_declaration)
    if foreign := [name for name in needed if name != NAP and not name.startswith("llvm.")]:
        raise ValueError(f"a kernel may raise or allocate, as the program calls {', '.join(foreign)}")
    (out / "kernels.o").write_bytes(machine.emit_object(whole))
    shutil.copy(translated / "entries.json", out)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["translate", program, out]:
            translate(program, Path(out))
        case ["specialise", source, fields, triple, out]:
            specialise(Path(source), Target(*json.loads(fields)), triple, Path(out))
