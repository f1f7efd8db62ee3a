"""An embedded shading language: Python functions traced into an expression graph, then compiled to LLVM IR or WGSL.

User shaders call the functions exported here: `from grove3d import shading as sl`.
"""

from grove3d.shading.functions import (
    atan2,
    clamp,
    cos,
    cross,
    exp,
    exp2,
    floor,
    fract,
    length,
    log,
    log2,
    maximum,
    minimum,
    mix,
    normalize,
    power,
    reflect,
    repeat,
    select,
    sin,
    smoothstep,
    sqrt,
    step,
)
from grove3d.shading.ir.vectors import dot, vec

__all__ = [
    "atan2",
    "clamp",
    "cos",
    "cross",
    "dot",
    "exp",
    "exp2",
    "floor",
    "fract",
    "length",
    "log",
    "log2",
    "maximum",
    "minimum",
    "mix",
    "normalize",
    "power",
    "reflect",
    "repeat",
    "select",
    "sin",
    "smoothstep",
    "sqrt",
    "step",
    "vec",
]
