"""Device functions to PTX. This needs no GPU; the driver compiles the PTX for whichever one it meets."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from graphlang_runtime.cpu import machine
from graphlang_runtime.cuda.emitter import ThreadEmitter
from graphlang_runtime.cuda.placement import DeviceFunction
from graphlang_runtime.device import DeviceError
from graphlang_runtime.llvm.emitter import emit_module

TRIPLE = "nvptx64-nvidia-cuda"
OLDEST_GPU = "sm_75"  # the oldest that CUDA 13 supports


@functools.cache
def _target() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(OLDEST_GPU, "+ptx70", opt=2, codemodel="small")


def _libdevice(wanted: list[str]) -> bytes:
    """NVIDIA's maths library, for the functions that we have no version of."""
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError) as error:
        names = ", ".join(name.removeprefix(ThreadEmitter.library_prefix) for name in wanted)
        raise DeviceError(
            f"on a GPU, {names} needs NVIDIA's libdevice, which comes with graphlang[cuda] ({error})"
        ) from None


def compile_ptx(functions: Sequence[DeviceFunction]) -> str:
    text = str(emit_module(functions, ThreadEmitter, ir.VoidType()))
    with machine.llvm_lock:
        context = llvm.create_context()
        module = machine.parse(text, _target(), context)
        if wanted := [f.name for f in module.functions if f.name.startswith(ThreadEmitter.library_prefix)]:
            library = llvm.parse_bitcode(_libdevice(wanted), context)
            library.triple, library.data_layout = module.triple, module.data_layout
            module.link_in(library)
            for function in module.functions:
                if not function.is_declaration and not function.name.startswith("kernel_"):
                    function.linkage = "internal"
        builder = llvm.create_pass_builder(_target(), llvm.create_pipeline_tuning_options(speed_level=2))
        builder.getModulePassManager().run(module, builder)
        return str(_target().emit_assembly(module))
