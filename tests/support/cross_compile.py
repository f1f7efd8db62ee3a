"""Cross-compiles every kernel and some shading programs to object files: cross_compile.py OUTPUT_DIRECTORY

GROVE3D_CPU selects the instruction set, as it does for a user.
"""

import importlib
import pkgutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

from llvmlite import binding as llvm

import grove3d as g3
from grove3d.jit import codegen
from grove3d.jit.kernels import Kernel
from grove3d.jit.numba_frontend import compiler

# llvmlite uses ELF on Windows, the only object format that its engine loads there.
X86_TRIPLES = ("x86_64-unknown-linux-gnu", "x86_64-pc-windows-msvc-elf", "x86_64-apple-darwin22")
ARM_CPUS_BY_TRIPLE = {"aarch64-unknown-linux-gnu": "generic", "arm64-apple-darwin23": "apple-m1"}


def iter_kernels():
    for module_info in pkgutil.walk_packages(g3.__path__, "grove3d."):
        source = Path(module_info.module_finder.find_spec(module_info.name).origin).read_text("utf-8")
        if "@kernel" in source:
            with suppress(ModuleNotFoundError):  # an optional dependency is not installed
                yield from (
                    value for value in vars(importlib.import_module(module_info.name)).values() if type(value) is Kernel
                )


def render_sample_scene():
    texture = g3.Texture2D(g3.Image2D([[(255, 0, 0, 255), (0, 0, 255, 0)]] * 2))
    appearances = (
        g3.Appearance(material=g3.Material(specular=(1, 1, 1)), texture=texture),
        g3.Appearance(material=g3.PhysicalMaterial(metallic=0.5)),
    )
    world = g3.World(
        g3.Fog(), g3.DirectionalLight(shadows=True), *(g3.Shape3D(g3.box(), appearance) for appearance in appearances)
    )
    g3.render(world, size=(16, 16), outputs=("color", "normal"))


def iter_llvm_modules():
    """Yield (name, LLVM module) for the specialised code that the sample scene loads, then for all other kernels."""
    with mock.patch.object(codegen, "load_function", wraps=codegen.load_function) as load:
        render_sample_scene()
    requested = [(name, build) for name, _, build in (call.args for call in load.call_args_list)]
    yield from ((name, build()) for name, build in requested)
    for kernel in dict.fromkeys(iter_kernels()):
        if "address" not in vars(kernel):
            yield kernel.function.__name__, compiler.build_kernel_module(kernel)


def main(output_directory):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    cpu = codegen.get_target_cpu()[0]
    targets = dict.fromkeys(X86_TRIPLES, cpu) | ({} if codegen.has_feature("avx2") else ARM_CPUS_BY_TRIPLE)
    for index, (name, module) in enumerate(iter_llvm_modules()):
        for triple, cpu in targets.items():
            code = codegen.compile_object_code(module.clone(), name, codegen.create_target_machine(triple, cpu, ""))
            Path(output_directory, f"{triple}.{name}.{index}.o").write_bytes(code)


if __name__ == "__main__":
    main(sys.argv[1])
