"""One test for each internal of Numba, llvmlite and CPython that `grove3d.jit` uses, so that an upgrade fails by name.

Names are resolved inside the tests: this module must import even when `jit/numba_frontend` no longer does.
"""

import ctypes
import inspect
import pkgutil

import numba
import pytest
from llvmlite import binding as llvm
from llvmlite import ir

from grove3d.jit import codegen

POSITIONAL_PARAMETERS = {
    "numba.core.compiler:compile_extra": (
        "typingctx targetctx func args return_type flags locals library pipeline_class"
    ),
    "numba.core.cpu:CPUContext": "typingctx",
    "numba.core.cpu:CPUContext.add_linking_libs": "self libs",
    "numba.core.cpu:CPUContext.call_internal_no_propagate": "self builder fndesc sig args",
    "numba.core.cpu:CPUContext.cast": "self builder val fromty toty",
    "numba.core.cpu:CPUContext.codegen": "self",
    "numba.core.cpu:CPUContext.get_dummy_value": "self",
    "numba.core.cpu:CPUContext.get_value_type": "self ty",
    "numba.core.cpu:CPUContext.install_registry": "self registry",
    "numba.core.codegen:JITCodeLibrary": "codegen name",
    "numba.core.codegen:JITCodeLibrary._get_module_for_linking": "self",
    "numba.core.compiler_machinery:PassManager.add_pass": "self pss description",
    "numba.core.compiler_machinery:PassManager.finalize": "self",
    "numba.core.compiler_machinery:PassManager.run": "self state",
    "numba.core.imputils:Registry": "name",
    "numba.core.imputils:Registry.lower": "self func argtys",
    "numba.core.imputils:Registry.lower_getattr_generic": "self ty",
    "numba.core.imputils:Registry.lower_setattr_generic": "self ty",
    "numba.core.targetconfig:ConfigStack.enter": "self flags",
    "numba.core.types:unliteral": "lit_type",
    "numba.core.typing:Context.install_registry": "self registry",
    "numba.core.typing.templates:AbstractTemplate.apply": "self args kws",
    "numba.core.typing.templates:AttributeTemplate.resolve": "self value attr",
    "numba.core.typing.templates:Registry.register_attr": "self item",
    "numba.core.typing.templates:Registry.register_global": "self val typ",
    "numba.core.typing.templates:signature": "return_type args",
    "numba.extending:models.PrimitiveModel": "dmm fe_type be_type",
    "llvmlite.ir:IRBuilder._insert": "self instr",
    "llvmlite.ir:Instruction": "parent typ opname operands",
    "llvmlite.binding:ModuleRef.link_in": "self other preserve",
}
"""The callables that `jit/` calls with positional arguments, and the names of those parameters."""

OVERRIDDEN_METHODS = {
    "numba.core.typing:Context.init": "self",
    "numba.core.typing:Context.load_additional_registries": "self",
    "numba.core.typing:Context.resolve_function_type": "self func args kws",
    "numba.core.cpu:CPUContext.load_additional_registries": "self",
    "numba.core.cpu:CPUContext.post_lowering": "self mod library",
    "numba.core.codegen:JITCodeLibrary.add_ir_module": "self ir_module",
    "numba.core.codegen:JITCodeLibrary.add_linking_library": "self library",
    "numba.core.codegen:JITCodeLibrary.finalize": "self",
    "numba.core.compiler:CompilerBase.define_pipelines": "self",
    "numba.core.compiler:CompilerBase._compile_core": "self",
    "llvmlite.ir:Instruction.descr": "self buf",
}
"""The methods that subclasses in `jit/` override, and all their parameters. A renamed one would fail silently."""


def list_parameters(name):
    return list(inspect.signature(pkgutil.resolve_name(name)).parameters)


@pytest.mark.parametrize("name", POSITIONAL_PARAMETERS)
def test_callable_keeps_its_leading_parameters(name):
    expected = POSITIONAL_PARAMETERS[name].split()
    assert list_parameters(name)[: len(expected)] == expected


@pytest.mark.parametrize("name", OVERRIDDEN_METHODS)
def test_overridden_method_keeps_its_parameters(name):
    assert list_parameters(name) == OVERRIDDEN_METHODS[name].split()


@pytest.mark.parametrize(
    "name",
    [
        "untyped_passes:TranslateByteCode",
        "untyped_passes:FixupArgs",
        "untyped_passes:IRProcessing",
        "untyped_passes:GenericRewrites",
        "typed_passes:NopythonTypeInference",
        "typed_passes:NativeLowering",
    ],
)
def test_compiler_pass_is_registered(name):
    registry = pkgutil.resolve_name("numba.core.compiler_machinery:_pass_registry")
    assert registry.is_registered(pkgutil.resolve_name(f"numba.core.{name}"))


@pytest.mark.parametrize(
    "name", ["no_compile", "no_cpython_wrapper", "no_cfunc_wrapper", "nrt", "error_model", "forceinline"]
)
def test_compiler_flag_exists(name):
    assert name in pkgutil.resolve_name("numba.core.compiler:Flags").options


@pytest.mark.parametrize("name", ["builtins", "iterators", "numbers", "rangeobj", "tupleobj"])
def test_cpython_module_registers_builtin_lowerings(name):
    module = pkgutil.resolve_name(f"numba.cpython.{name}")
    assert module.lower_builtin.__self__ is pkgutil.resolve_name("numba.core.imputils:builtin_registry")


def test_code_library_has_finalized_flag():
    assert pkgutil.resolve_name("numba.core.codegen:JITCodeLibrary")._finalized is False


def test_compiler_state_has_signature_library_and_descriptor():
    from grove3d.jit.numba_frontend import compiler

    state = compiler._compile_function(lambda x: x + 0.5, (numba.int64,))
    assert (state.args, state.return_type) == ((numba.int64,), numba.float64)
    (module,) = state.library.modules
    assert "fadd double" in str(module.get_function(state.cr.fndesc.mangled_name))


def test_numba_version_file_contains_version():
    assert f'"{numba.__version__}"'.encode() in codegen._read_numba_version_file()


def test_llvmlite_emits_typed_pointers():
    assert str(ir.IntType(32).as_pointer()) == "i32*"


@pytest.mark.parametrize("name", ["loop_vectorization", "slp_vectorization"])
def test_pipeline_tuning_option_exists(name):
    assert isinstance(getattr(llvm.PipelineTuningOptions, name), property)


def test_pass_builder_and_mcjit_produce_callable_code():
    source = f"define i64 @{codegen.ENTRY_SYMBOL}() {{ ret i64 42 }}"
    target = codegen._create_host_target_machine()
    code = codegen.compile_object_code(llvm.parse_assembly(source), "get_constant", target)
    with llvm.create_mcjit_compiler(llvm.parse_assembly(""), target) as engine:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        assert ctypes.CFUNCTYPE(ctypes.c_int64)(engine.get_function_address("get_constant"))() == 42


INTS, HALF_INTS, FLOATS, MASK = "<16 x i32>", "<8 x i32>", "<16 x float>", "<16 x i1>"
INTRINSIC_SIGNATURES = {
    "abs.v16i32": (INTS, INTS, "i1"),
    "ctpop.v16i32": (INTS, INTS),
    "fabs.v16f32": (FLOATS, FLOATS),
    "floor.v16f32": (FLOATS, FLOATS),
    "fmuladd.v16f32": (FLOATS, FLOATS, FLOATS, FLOATS),
    "rint.v16f32": (FLOATS, FLOATS),
    "sqrt.v16f32": (FLOATS, FLOATS),
    "masked.store.v16f32.p0": ("void", FLOATS, "ptr", "i32", MASK),
    "prefetch.p0": ("void", "ptr", "i32", "i32", "i32"),
    "x86.avx.cvt.ps2dq.256": (HALF_INTS, "<8 x float>"),
    "x86.avx2.permd": (HALF_INTS, HALF_INTS, HALF_INTS),
    "x86.avx2.pmulhu.w": ("<16 x i16>",) * 3,
    "x86.avx512.mask.compress.v16i32": (INTS, INTS, INTS, MASK),
    "x86.avx512.mask.cvtps2dq.512": (INTS, FLOATS, INTS, "i16", "i32"),
    "x86.avx512.mask.expand.v16i32": (INTS, INTS, INTS, MASK),
    "x86.avx512.permvar.si.512": (INTS, INTS, INTS),
    "x86.avx512.pmulhu.w.512": ("<32 x i16>",) * 3,
    "x86.avx512.vpermi2var.d.512": (INTS, INTS, INTS, INTS),
}
"""The result type and the parameter types of each LLVM intrinsic."""


@pytest.mark.parametrize("name", INTRINSIC_SIGNATURES)
def test_llvm_intrinsic_keeps_its_signature(name):
    result_type, *parameter_types = INTRINSIC_SIGNATURES[name]
    values = {"i32": "1", "i1": "0"}  # immediate operands
    arguments = ", ".join(f"{llvm_type} {values.get(llvm_type, 'zeroinitializer')}" for llvm_type in parameter_types)
    module = llvm.parse_assembly(
        f"declare {result_type} @llvm.{name}({', '.join(parameter_types)})\n"
        f"define void @caller() {{ call {result_type} @llvm.{name}({arguments}) ret void }}"
    )
    module.verify()
    (declaration,) = (function for function in module.functions if function.is_declaration)
    assert b"nounwind" in b" ".join(declaration.attributes)  # LLVM adds attributes only to intrinsics that it knows


def test_cpython_accepts_an_enlarged_frame():
    def get_stack_size():
        return inspect.currentframe().f_code.co_stacksize

    get_stack_size.__code__ = get_stack_size.__code__.replace(co_stacksize=1 << 17)
    assert get_stack_size() == 1 << 17
