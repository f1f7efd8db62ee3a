"""Runs Numba's type inference and lowering to turn a kernel into one unoptimised LLVM module.

This is the only module that drives Numba's compiler. `njit` optimises and assembles every helper separately and again
in each caller; here the helpers' IR is only collected, and `jit/codegen.py` optimises the linked module once.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import codegen, compiler, cpu, targetconfig, typed_passes, types, typing, untyped_passes
from numba.core.compiler_machinery import PassManager

from grove3d.jit.cache_key import find_dependencies
from grove3d.jit.codegen import ENTRY_SYMBOL
from grove3d.jit.kernels import HELPERS, Kernel
from grove3d.jit.numba_frontend import lowering  # noqa: F401  (registers the intrinsics)
from grove3d.jit.numba_frontend.types import LOWERINGS, TYPING_RULES, get_numba_type, register_intrinsic


class _KernelTypingContext(typing.Context):  # type: ignore[misc]
    """Typing context for scalars, tuples, ranges and the intrinsics of `lowering.py`. It memoises resolved calls."""

    def init(self) -> None:
        self._signature_cache: dict[Any, Any] = {}

    def load_additional_registries(self) -> None:
        self.install_registry(TYPING_RULES)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if key not in self._signature_cache:
            self._signature_cache[key] = super().resolve_function_type(function, arguments, keywords)
        return self._signature_cache[key]


class _KernelTargetContext(cpu.CPUContext):  # type: ignore[misc]
    """Lowering context for the same subset.

    Omitting Numba's arrays, containers and runtime nearly halves compile time.
    """

    def load_additional_registries(self) -> None:
        from numba.cpython import builtins, iterators, numbers, rangeobj, tupleobj  # noqa: F401

        self.install_registry(LOWERINGS)

    def post_lowering(self, module: Any, library: Any) -> None:
        pass


@cache
def _get_target_context() -> _KernelTargetContext:
    return _KernelTargetContext(_KernelTypingContext())


class _IRCollectingLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A code library that stores a function's unoptimised IR and records its callees."""

    def __init__(self, name: str) -> None:
        super().__init__(_get_target_context().codegen(), name)
        self.modules: list[Any] = []
        self.callees: dict[Any, None] = {}

    def add_ir_module(self, module: Any) -> None:
        self.modules.append(llvm.parse_assembly(str(module)))

    def add_linking_library(self, library: Any) -> None:
        self.callees[library] = None

    def finalize(self) -> None:
        self._finalized = True


class _KernelPipeline(compiler.CompilerBase):  # type: ignore[misc]
    """The compiler passes that kernels need, without those for arrays, closures and generators."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("kernel")
        for compiler_pass in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.GenericRewrites,
            typed_passes.NopythonTypeInference,
            typed_passes.NativeLowering,
        ):
            manager.add_pass(compiler_pass, compiler_pass.name())
        manager.finalize()
        return [manager]

    def _compile_core(self) -> Any:
        (manager,) = self.define_pipelines()
        with targetconfig.ConfigStack().enter(self.state.flags):
            manager.run(self.state)
        return self.state


@cache
def _compile_function(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Lower `function` to LLVM IR for `argument_types`, and return Numba's compiler state."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt = False
    flags.error_model = "numpy"
    flags.forceinline = HELPERS.get(function, True)
    contexts = _get_target_context().typing_context, _get_target_context()
    library = _IRCollectingLibrary(function.__name__)
    return compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, library, _KernelPipeline)


@cache
def _register_callees(function: Callable[..., Any]) -> None:
    """Register with Numba the helpers that `function` calls, transitively."""
    for value in find_dependencies(function).values():
        if callable(value) and value in HELPERS:
            _register_helper(value)


@cache
def _register_helper(helper: Callable[..., Any]) -> None:
    def emit(context: Any, b: Any, signature: Any, arguments: list[Any]) -> Any:
        state = _compile_function(helper, signature.args)
        context.add_linking_libs([state.library])
        return context.call_internal_no_propagate(b, state.cr.fndesc, signature, arguments)[1]

    register_intrinsic(helper, lambda *arguments: _compile_function(helper, arguments).return_type, emit)
    _register_callees(helper)


def _build_entry_module(kernel: Kernel, state: Any) -> Any:
    """Build the C ABI wrapper that calls `kernel` with the run-time arguments and `kernel.constants`."""
    context = _get_target_context()
    parameter_types = dict(zip(kernel.parameter_layouts, state.args, strict=True))
    c_parameter_types = [
        context.get_value_type(parameter_type)
        for name, parameter_type in parameter_types.items()
        if name not in kernel.constants
    ]
    result_type = types.none if kernel.result_layout is None else get_numba_type(kernel.result_layout)
    module = ir.Module(ENTRY_SYMBOL)
    c_result_type = ir.VoidType() if result_type == types.none else context.get_value_type(result_type)
    function = ir.Function(module, ir.FunctionType(c_result_type, c_parameter_types), ENTRY_SYMBOL)
    b = ir.IRBuilder(function.append_basic_block())
    c_arguments = iter(function.args)
    arguments = [
        ir.IntType(64)(kernel.constants[name]) if name in kernel.constants else next(c_arguments)
        for name in parameter_types
    ]
    _, value = context.call_internal_no_propagate(b, state.cr.fndesc, state.return_type(*state.args), arguments)
    if result_type == types.none:
        b.ret_void()
    else:
        b.ret(context.cast(b, value, state.return_type, result_type))
    return llvm.parse_assembly(str(module))


def build_kernel_module(kernel: Kernel) -> Any:
    """Return `kernel` and all its callees linked into one LLVM module that exports `ENTRY_SYMBOL`."""
    _register_callees(kernel.function)
    argument_types = tuple(map(get_numba_type, kernel.parameter_layouts.values()))
    state = _compile_function(kernel.function, argument_types)
    module = _build_entry_module(kernel, state)
    libraries = [state.library]
    for library in libraries:
        if isinstance(library, _IRCollectingLibrary):
            libraries += [callee for callee in library.callees if callee not in libraries]
            library_modules = library.modules
        else:  # a built-in that Numba compiled with its own pipeline
            library_modules = [library._get_module_for_linking()]
        for library_module in library_modules:
            module.triple, module.data_layout = library_module.triple, library_module.data_layout
            module.link_in(library_module, preserve=True)
    return module


# CPython allocates frames in 16 KB chunks, and maps a new chunk for every call that crosses a chunk's end. Type
# inference recurses across many. A frame of just over 1 MB forces one 2 MB chunk, which holds all deeper frames.
build_kernel_module.__code__ = build_kernel_module.__code__.replace(co_stacksize=1 << 17)
