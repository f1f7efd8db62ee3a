"""Compiles the kernels and programs that a frame with float samples needs."""

from functools import cache

from grove3d.jit import Kernel
from grove3d.rendering.backends.common.batch_records import USES_DEFERRED, USES_FORWARD, USES_OIT
from grove3d.rendering.backends.common.records import MSAA_SAMPLES
from grove3d.rendering.backends.cpu import float_programs
from grove3d.rendering.backends.cpu.float_merger import store_deferred_colors, unpack_display_colors
from grove3d.rendering.backends.cpu.float_tiles import begin_float_tile, finish_float_tile, write_linear_background
from grove3d.rendering.backends.cpu.forward_shading import shade_forward
from grove3d.rendering.backends.cpu.frame_records import FloatKernelTable
from grove3d.rendering.backends.cpu.oit_collect import collect_oit_fragments
from grove3d.rendering.backends.cpu.oit_sort import resolve_float_oit
from grove3d.shading.tone_mapping import ToneCurve


@cache
def build_float_kernel_table(
    plane_count: int, flags: int, curve: ToneCurve, outputs_linear: bool, inverted_curve: ToneCurve
) -> FloatKernelTable:
    """Return the addresses for a frame with the batch feature `flags`. Those that it does not need are 0."""

    def compile_if_needed(is_needed: int, kernel: Kernel, **constants: int) -> int:
        return kernel.specialize(plane_count=plane_count, **constants).address if is_needed else 0

    sample_counts = (min(plane_count, MSAA_SAMPLES), 1) if outputs_linear else ()
    return FloatKernelTable(
        begin_tile=compile_if_needed(True, begin_float_tile),
        finish_tile=compile_if_needed(True, finish_float_tile),
        write_background=compile_if_needed(outputs_linear, write_linear_background),
        unpack_colors=unpack_display_colors.address,
        store_deferred=compile_if_needed(flags & USES_DEFERRED, store_deferred_colors),
        shade_forward=compile_if_needed(flags & USES_FORWARD, shade_forward, is_float=1),
        collect_oit=compile_if_needed(flags & USES_OIT, collect_oit_fragments, is_float=1),
        resolve_oit=compile_if_needed(flags & USES_OIT, resolve_float_oit),
        merge_program=float_programs.compile_merge_program(curve) if flags & (USES_FORWARD | USES_OIT) else 0,
        display_program=0 if outputs_linear else float_programs.compile_display_program(curve),
        linear_programs=[float_programs.compile_linear_program(count, inverted_curve) for count in sample_counts],
    )
