"""Compiles LLVM modules to machine code for the host CPU and loads it with MCJIT, through the disk cache.

Both kernels and shading programs are compiled here.
"""

import ctypes
import functools
import hashlib
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from grove3d.core.errors import InvalidValueError
from grove3d.jit import bounds_checks, cache, interrupts

ENTRY_SYMBOL = "entry"
"""The name of the single function that a module exports."""

_X86_LEVEL_FEATURES = {
    "x86-64": ["sse2"],
    "x86-64-v2": ["sse4.2"],
    "x86-64-v3": ["avx2"],
    "x86-64-v4": ["avx2", "avx512f", "avx512bw"],
}
"""The valid values of GROVE3D_CPU, with the features that identify each. LLVM aborts on an unknown CPU name."""

log = logging.getLogger("grove3d.compile")
_lock = threading.RLock()
_addresses: dict[str, int] = {}

if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that is compiling
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def get_target_cpu() -> tuple[str, str]:
    """Return the target CPU's name and feature string.

    GROVE3D_CPU selects a lower level, such as x86-64-v3 for AVX2.
    """
    host_features = llvm.get_host_cpu_features()
    if not (name := os.environ.get("GROVE3D_CPU")):
        return llvm.get_host_cpu_name(), host_features.flatten()
    supported_levels = [level for level, flags in _X86_LEVEL_FEATURES.items() if all(map(host_features.get, flags))]
    if name not in supported_levels:
        supported = ", ".join(supported_levels) or "no x86-64 level"
        raise InvalidValueError(f"GROVE3D_CPU is {name!r}, but this processor supports {supported}")
    return name, ",".join(f"+{feature}" for feature in _X86_LEVEL_FEATURES[name])


def has_feature(name: str) -> bool:
    return f"+{name}" in get_target_cpu()[1].split(",")


def get_shader_lane_count() -> int:
    """Return the SIMD width of shading programs. Without AVX-512, 16 lanes would mostly spill registers."""
    return 16 if has_feature("avx512f") else 8


def create_target_machine(triple: str, cpu: str, features: str) -> Any:
    return llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, opt=2, jit=True)


def _create_host_target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = get_target_cpu()
    if has_feature("avx512f"):
        features += ",-prefer-256-bit"
    return create_target_machine(llvm.get_process_triple(), name, features)


@functools.cache
def _get_execution_engine() -> Any:
    if bounds_checks.ENABLED:
        llvm.add_symbol(
            "grove3d_validate_access", ctypes.cast(bounds_checks.validate_access_callback, ctypes.c_void_p).value
        )
        llvm.add_symbol("grove3d_epoch", ctypes.addressof(bounds_checks.epoch))
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _create_host_target_machine())


def _read_numba_version_file() -> bytes:
    """Return the file that records Numba's version. Importing Numba or `importlib.metadata` would slow a warm start."""
    spec = importlib.util.find_spec("numba")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'numba'", name="numba")
    return Path(spec.origin).with_name("_version.py").read_bytes()


@functools.cache
def _compute_toolchain_digest() -> bytes:
    """Return a digest of the compiler: its sources, its dependencies' versions, the target and the check mode."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    versions = (sys.version, llvmlite.__version__, llvm.get_process_triple(), get_target_cpu(), bounds_checks.ENABLED)
    parts = [repr(versions).encode(), _read_numba_version_file(), *(path.read_bytes() for path in sources)]
    return hashlib.sha256(b"".join(parts)).digest()


def load_function(name: str, cache_key: str, build_module: Callable[[], Any]) -> int:
    """Return the address of function `name`. `build_module` creates its LLVM module unless `cache_key` is cached."""
    with _lock, interrupts.defer_sigint():  # every call into LLVM, which has its own lock, is made under this lock
        symbol = f"{name}_{hashlib.sha256(_compute_toolchain_digest() + cache_key.encode()).hexdigest()[:32]}"
        if symbol not in _addresses:
            code = cache.read_entry(symbol)
            if code is None:
                log.info("compiling %s", name)
                code = compile_object_code(build_module(), symbol, _create_host_target_machine())
                cache.write_entry(symbol, code)
            _get_execution_engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _get_execution_engine().finalize_object()
            _addresses[symbol] = _get_execution_engine().get_function_address(symbol)
        return _addresses[symbol]


def compile_object_code(module: Any, symbol: str, target: Any) -> bytes:
    """Optimise `module` and return its object code for `target`, with the entry point renamed to `symbol`."""
    module.triple, module.data_layout = target.triple, str(target.target_data)
    for value in [*module.functions, *module.global_variables]:
        if value.name == ENTRY_SYMBOL:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The code is explicitly vectorised, so these passes would only add compile time.
    options.loop_vectorization = options.slp_vectorization = False
    pass_builder = llvm.create_pass_builder(target, options)
    pass_builder.getModulePassManager().run(module, pass_builder)
    code: bytes = target.emit_object(module)
    return code
