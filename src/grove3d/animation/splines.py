"""Spline control points: Kochanek-Bartels (TCB) tangents and squad inner quaternions.

The functions take keys padded with one neighbour at each end, and return one row per segment between the unpadded keys.
"""

import numpy as np

from grove3d.core.attribute_types import NDArray


def _divide_or_zero(numerator: NDArray, denominator: NDArray) -> NDArray:
    quotient: NDArray = np.divide(
        numerator, denominator, out=np.zeros(np.broadcast(numerator, denominator).shape), where=denominator != 0
    )
    return quotient


def compute_tcb_tangents(times: NDArray, deltas: NDArray, tcb: NDArray, loop: bool) -> tuple[NDArray, NDArray]:
    """Return the start and end tangents of each segment (Kochanek and Bartels, 1984).

    `deltas` are the differences between consecutive values, and `tcb` holds each key's tension, continuity and bias.
    With `tcb` zero, this is M3G's Catmull-Rom spline. Without `loop`, the first and last tangents are zero.
    """
    tension, continuity, bias = tcb.T[..., None]
    before, after = (1 - tension) * (1 + bias) * deltas[:-1], (1 - tension) * (1 - bias) * deltas[1:]
    durations = np.diff(times)[:, None]
    duration_sums = durations[:-1] + durations[1:]
    outgoing = ((1 + continuity) * before + (1 - continuity) * after) * _divide_or_zero(durations[1:], duration_sums)
    incoming = ((1 - continuity) * before + (1 + continuity) * after) * _divide_or_zero(durations[:-1], duration_sums)
    if not loop:
        outgoing[0] = incoming[-1] = 0
    return outgoing[:-1], incoming[1:]


def compute_squad_controls(times: NDArray, keys: NDArray, tcb: NDArray, loop: bool) -> tuple[NDArray, NDArray]:
    """Return the two inner quaternions of each squad segment, from TCB tangents of the relative rotations'
    logarithms.
    """
    deltas = _compute_log(_multiply_quaternions(keys[:-1] * (-1, -1, -1, 1), keys[1:]))
    outgoing, incoming = compute_tcb_tangents(times, deltas, tcb, loop)
    segment_deltas = deltas[1:-1]
    return _multiply_quaternions(keys[1:-2], _compute_exp((outgoing - segment_deltas) / 2)), _multiply_quaternions(
        keys[2:-1], _compute_exp((segment_deltas - incoming) / 2)
    )


def align_quaternion_signs(keys: NDArray) -> NDArray:
    """Return `keys`, negating quaternions so that each has a non-negative dot product with its predecessor."""
    flips = np.where((keys[:-1] * keys[1:]).sum(axis=1) < 0, -1.0, 1.0)
    signed: NDArray = keys * np.cumprod(np.append(1.0, flips))[:, None]
    return signed


def _multiply_quaternions(a: NDArray, b: NDArray) -> NDArray:
    vector = a[:, 3:] * b[:, :3] + b[:, 3:] * a[:, :3] + np.cross(a[:, :3], b[:, :3])
    return np.column_stack([vector, a[:, 3] * b[:, 3] - (a[:, :3] * b[:, :3]).sum(axis=1)])


def _compute_log(quaternions: NDArray) -> NDArray:
    """Return the (N, 3) logarithms of unit `quaternions`."""
    sines = np.linalg.norm(quaternions[:, :3], axis=1, keepdims=True)
    vectors: NDArray = quaternions[:, :3] * _divide_or_zero(np.arctan2(sines, quaternions[:, 3:]), sines)
    return vectors


def _compute_exp(vectors: NDArray) -> NDArray:
    """Return the (N, 4) unit quaternions whose logarithms are `vectors`."""
    angles = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.hstack([vectors * np.sinc(angles / np.pi), np.cos(angles)])
