"""LLVM's compiler and linker for this machine."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import llvmlite
import llvmlite.binding as llvm

if TYPE_CHECKING:
    from graphlang_runtime.program import Function

llvm_lock = threading.RLock()
_library_numbers = itertools.count()


@functools.cache
def _features() -> str:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return str(llvm.get_host_cpu_features().flatten())


def identity() -> str:
    """Everything about the machine that compiled code depends on."""
    return f"{llvmlite.__version__} {llvm.get_process_triple()} {llvm.get_host_cpu_name()} {_features()}"


def vector_bits() -> int:
    features = _features().split(",")
    return 512 if "+avx512bw" in features else 256 if "+avx2" in features else 128


def _converts_f16() -> bool:
    return "-f16c" not in _features().split(",")


@functools.cache
def _target() -> Any:
    features = _features()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=2, reloc="pic", codemodel="small")


def parse(text: str, target: Any, context: Any) -> Any:
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    return module


def optimised(functions: list[Function]) -> Any:
    """The kernels are vectorised and hoisted already, so a few clean-up passes do."""
    from graphlang_runtime.cpu.simd import SimdEmitter
    from graphlang_runtime.llvm.emitter import emit_module

    text = str(
        emit_module(functions, functools.partial(SimdEmitter, vector_bits=vector_bits(), converts_f16=_converts_f16()))
    )
    with llvm_lock:
        module = parse(text, _target(), llvm.create_context())
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, llvm.create_pass_builder(_target(), llvm.create_pipeline_tuning_options(speed_level=2)))
        return module


def object_code(functions: list[Function]) -> bytes:
    module = optimised(functions)
    with llvm_lock:
        return bytes(_target().emit_object(module))


def assembly(functions: list[Function]) -> str:
    module = optimised(functions)
    with llvm_lock:
        return str(_target().emit_assembly(module))


@functools.cache
def _linker() -> Any:
    """JITLink keeps code and its constants together. The default linker may put them too far apart, and then aborts."""
    _features()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def link(code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> Any:
    """Loads object code. The result maps each export to its address, and the code lasts as long as it does."""
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    with llvm_lock:
        return library.link(_linker(), f"graphlang_{next(_library_numbers)}")
