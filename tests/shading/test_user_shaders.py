"""User shaders, and the built-in functions of the shading language."""

import inspect
import math
import re

import numpy as np
import pytest
from support.images import (
    BLUE,
    GREEN,
    RED,
    assert_colors_close,
    compute_coverage,
    compute_mask_bounds,
    extract_rgb,
    make_noise,
    make_quad,
    make_rectangle,
    render_nodes,
)

import grove3d as g3
from grove3d import shading as sl
from grove3d.shading import functions
from grove3d.shading.codegen import wgsl

pytestmark = pytest.mark.all_backends

X, Y = np.meshgrid(np.arange(32) + 0.5, np.arange(32) + 0.5)


def make_shader_shape(geometry=None, **appearance):
    return g3.Shape3D(geometry or make_rectangle(), g3.ShaderAppearance(**appearance))


def test_uniforms_change_without_recompilation(antialias, monkeypatch):
    from grove3d.jit import codegen

    def fragment(f, u):
        return sl.vec((u.uv_matrix @ f.texcoord) * u.gain, u.tint.z)

    shape = make_shader_shape(fragment=fragment, uniforms={"gain": 0.5, "tint": (0, 0, 0.2), "uv_matrix": np.eye(2)})
    assert_colors_close(render_nodes(shape, antialias=antialias).color, np.dstack([X / 64, 0.5 - Y / 64, 0.2 + 0 * X]))
    monkeypatch.setattr(codegen, "load_function", lambda name, *_: pytest.fail(f"{name} was compiled"))
    shape.appearance.set_uniforms(gain=1, uv_matrix=[(0, 1), (0, 0)])
    assert_colors_close(render_nodes(shape, antialias=antialias).color, np.dstack([1 - Y / 32, 0 * X, 0.2 + 0 * X]))


@pytest.mark.parametrize(
    ("fragment", "expected"),
    [
        (lambda f, u: sl.vec(f.pixel / 32, f.front_facing), (X / 32, Y / 32, 1)),
        (lambda f, u: abs(f.position) / 40, (X / 40, Y / 40, 1 / 40)),
        (lambda f, u: abs(f.world_position) / 40, (X / 40, Y / 40, 3 / 40)),
        (lambda f, u: f.view_position / 32 + 0.5, (X / 32, 1 - Y / 32, 13 / 32)),
        (lambda f, u: (f.normal + f.world_normal) / 4 + 0.25, (0.25, 0.25, 0.75)),
        (lambda f, u: 1 - f.color.rgb, (0, 1, 1)),
        (lambda f, u: sl.vec(f.ddx(f.texcoord.x), -f.ddy(f.texcoord).y, f.ddy(f.pixel.x)) * 16, (0.5, 0.5, 0)),
        (lambda f, u: sl.select((f.color.rgb == 0) & ~(f.normal > 0), 0.6, 0.2), (0.2, 0.6, 0.2)),
        (lambda f, u: BLUE, BLUE),
    ],
)
def test_fragment_shader_inputs_have_expected_values(fragment, expected):
    frame = render_nodes(make_shader_shape(fragment=fragment, color=RED).translate((0, 0, -2)))
    assert_colors_close(frame.color, np.dstack(np.broadcast_arrays(*expected, X)[:3]))


def test_fragment_shader_runs_after_lighting_and_before_fog():
    shape = make_shader_shape(fragment=lambda f, u: f.color.bgr, material=g3.Material(diffuse=RED))
    assert_colors_close(
        render_nodes(shape, g3.DirectionalLight(intensity=0.8), g3.Fog(color=GREEN, far=2)).color, (0, 0.5, 0.4)
    )


def test_alpha_from_a_shader_blends(antialias):
    frame = render_nodes(
        make_shader_shape(fragment=lambda f, u: sl.vec(RED, f.texcoord.x)), background=BLUE, antialias=antialias
    )
    assert_colors_close(frame.color, np.dstack([X / 32, 0 * X, 1 - X / 32]))


def test_discard_skips_color_and_depth_writes(antialias):
    def fragment(f, u):
        f.discard((f.pixel.x < 8) | ~(f.pixel.y < 20))
        return f.color

    frame = render_nodes(make_shader_shape(fragment=fragment), antialias=antialias)
    assert compute_mask_bounds(compute_coverage(frame)) == compute_mask_bounds(frame.depth > 0) == (8, 0, 24, 20)


def test_textures_as_uniforms_are_filtered_and_may_change():
    image = g3.Image2D(make_noise(32, 32, 3))
    shape = make_shader_shape(
        fragment=lambda f, u: u.map.sample(f.texcoord * u.repeats), uniforms={"map": image, "repeats": 1}
    )
    np.testing.assert_array_equal(extract_rgb(render_nodes(shape)), image.pixels)
    image.pixels = make_noise(32, 32, 3, seed=1)
    shape.appearance.set_uniforms(repeats=64)
    assert_colors_close(render_nodes(shape).color, image.pixels.mean(axis=(0, 1)) / 255, 2)


def test_vertex_shader_displaces_vertices_and_outputs_varyings(antialias):
    def vertex(v, u):
        v.position += sl.vec(u.shift, 0, 0)
        v.heat = v.weight * u.heights.sample((0.5, 0.5)).r

    square = make_rectangle(-1000, 0, 8, 32, attributes={"weight": [[0], [0], [1], [1]]})
    uniforms = {"shift": 1004, "heights": g3.Image2D([[0.6]])}
    shape = make_shader_shape(square, vertex=vertex, fragment=lambda f, u: (f.heat, 1, 0), uniforms=uniforms)
    frame = render_nodes(shape, antialias=antialias)
    assert compute_mask_bounds(compute_coverage(frame)) == (4, 0, 8, 32)
    assert_colors_close(frame.color[:, 5], 0.6 - 0.6 * Y[:, :1] / 32)
    shape.appearance.set_uniforms(shift=1010)
    assert compute_mask_bounds(compute_coverage(render_nodes(shape, antialias=antialias))) == (10, 0, 8, 32)


def test_vertex_shader_sets_normal_color_and_texcoord():
    def vertex(v, u):
        v.normal, v.color, v.texcoord = (0, 0.6, 0.8), (1, 0.5, 1), (0.75, 0.5)

    shape = make_shader_shape(vertex=vertex, material=g3.Material(), texture=[[(0, 0, 0), (255, 255, 0)]])
    assert_colors_close(render_nodes(shape, g3.DirectionalLight()).color, (0.8, 0.4, 0))


def test_loops_take_their_count_from_a_uniform():
    def fragment(f, u):
        def add_row(_, total):
            return total + sl.repeat(3, 0, lambda step, inner: inner + step * f.texcoord.x / 100)

        return sl.repeat(u.count, (0, 0, 0.5), add_row)

    shape = make_shader_shape(fragment=fragment, uniforms={"count": 0})
    for count in (0, 1, 20):
        shape.appearance.set_uniforms(count=count)
        assert_colors_close(render_nodes(shape).color, (X / 32 * 0.03 * count)[..., None] + (0, 0, 0.5))


def test_a_sprite_may_have_a_fragment_shader():
    appearance = g3.ShaderAppearance(fragment=lambda f, u: f.color.bgr)
    assert_colors_close(
        render_nodes(g3.Sprite3D([[(255, 0, 0)]], appearance, translation=(16, -16, -1), scale=32)).color, BLUE, 0
    )


FUNCTIONS = {
    "sin": (sl.sin, np.sin, -20, 20, 4e-6),
    "cos": (sl.cos, np.cos, -20, 20, 4e-6),
    "exp": (sl.exp, np.exp, -10, 10, 6e-6),
    "exp2": (sl.exp2, np.exp2, -20, 20, 6e-6),
    "log": (sl.log, np.log, 1e-3, 50, 4e-6),
    "log2": (sl.log2, np.log2, 1e-3, 50, 4e-6),
    "sqrt": (sl.sqrt, np.sqrt, 0, 1e4, 2e-7),
    "power": (lambda x: sl.power(x, 2.4), lambda x: x**2.4, 0, 3, 2e-5),
    "highlight": (lambda x: sl.power(x, 128), lambda x: x**128, 0.9, 1, 2e-5),
    "atan2": (lambda x: sl.atan2(x, 1 - abs(x)), lambda x: np.arctan2(x, 1 - abs(x)), -9, 9, 2e-6),
    "floor": (sl.floor, np.floor, -9, 9, 1e-9),
    "fract": (sl.fract, lambda x: x % 1, -9, 9, 1e-7),
    "mod": (lambda x: x % 0.75 + 7 % (abs(x) + 1), lambda x: x % 0.75 + 7 % (abs(x) + 1), -9, 9, 2e-6),
    "integer power": (lambda x: x**5, lambda x: x**5, -3, 3, 1e-6),
    "step": (lambda x: sl.step(1, x), lambda x: 1.0 * (x >= 1), -3, 3, 1e-9),
    "smoothstep": (lambda x: sl.smoothstep(0, 1, x), lambda x: np.polyval([-2, 3, 0, 0], x.clip(0, 1)), -1, 2, 1e-6),
    "mix": (lambda x: sl.mix(2, -1, sl.clamp(x)), lambda x: 2 - 3 * x.clip(0, 1), -1, 2, 1e-6),
    "length": (lambda x: sl.length(sl.cross((x, 0, 0), (1, 3, 4))), lambda x: 5 * abs(x), -9, 9, 1e-6),
    "reflect": (lambda x: sl.reflect((x, 1), sl.normalize((-2, 2))).y, lambda x: x, -9, 9, 2e-6),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate(name):
    """Each of 1,024 points outputs its error as a fraction of `tolerance`, which is relative for values above 1."""
    function, reference, low, high, tolerance = FUNCTIONS[name]
    inputs = np.random.default_rng(0).uniform(low, high, (1024, 1)).astype(np.float32)
    expected = reference(inputs.astype(float))
    values = np.hstack([inputs, expected, tolerance * np.maximum(abs(expected), 1)])
    points = g3.Geometry(np.dstack([X, -Y, 0 * X - 1]).reshape(-1, 3), attributes={"case": values})
    frame = render_nodes(
        make_shader_shape(points, fragment=lambda f, u: (abs(function(f.case.x) - f.case.y) / f.case.z, 1, 0))
    )
    assert frame.color[..., 1].min() == 255
    assert frame.color[..., 0].max() < 255


def test_functions_take_plain_numbers_and_tuples():
    def fragment(f, u):
        return (
            sl.clamp((sl.cos(0) * sl.exp(0) / 2, sl.fract(1.25), sl.log(math.e)))
            * sl.cos((0, 0, 0))
            * sl.exp((0, 0, 0))
        )

    assert_colors_close(render_nodes(make_shader_shape(fragment=fragment)).color, (0.5, 0.25, 1))


def branch_on_symbolic_value(f, u):
    if f.pixel.x > 3:  # no truth value
        return RED
    return BLUE


def read_unknown_uniform(f, u):
    return f.color * u.gian  # unknown name 'gian'; available names: gain


def mix_vector_sizes(f, u):
    return f.color + f.texcoord  # vectors of 2 and 4


def call_math_function(f, u):
    return sl.vec(0, 0, math.sin(f.pixel.x))  # functions of grove3d.shading


def call_numpy_function(f, u):
    return sl.vec(0, 0, np.sin(f.pixel.x))  # ufunc


def read_invalid_swizzle(f, u):
    return f.texcoord.xyz  # has no .xyz


def run_varying_loop(f, u):
    return sl.repeat(f.pixel.x, RED, lambda _, color: color)  # count must be


def skip_return(f, u):  # 3 or 4 components, got 0
    sl.vec(RED)


def take_one_parameter(f):  # positional argument
    return RED


def return_string(f, u):  # 'r'
    return "red"


@pytest.mark.parametrize(
    "fragment",
    [
        branch_on_symbolic_value,
        read_unknown_uniform,
        mix_vector_sizes,
        call_math_function,
        call_numpy_function,
        read_invalid_swizzle,
        run_varying_loop,
        skip_return,
        take_one_parameter,
        return_string,
    ],
)
def test_fragment_shader_error_reports_source_line(fragment):
    lines, first_line_number = inspect.getsourcelines(fragment)
    ((line_number, expected_text),) = [
        (n, line.split("# ")[1].strip()) for n, line in enumerate(lines, first_line_number) if "# " in line
    ]
    shape = make_shader_shape(fragment=fragment, uniforms={"gain": 1})
    with pytest.raises(
        g3.ShaderError, match=rf"test_user_shaders.py, line {line_number}, in {fragment.__name__}: "
    ) as exception_info:
        render_nodes(shape)
    assert expected_text in str(exception_info.value)
    shape.appearance.fragment = None
    assert render_nodes(shape).color.min() == 255


def test_vertex_shader_errors_are_reported():
    def drop_z(v, u):
        v.position = v.position.xy

    with pytest.raises(g3.ShaderError, match=r"in drop_z: vertex.position must have 3"):
        render_nodes(make_shader_shape(vertex=drop_z))
    with pytest.raises(g3.ShaderError, match="must return None"):
        render_nodes(make_shader_shape(vertex=lambda v, u: v.position))


def test_nan_and_infinity_do_not_affect_other_shapes(antialias):
    def vertex(v, u):
        v.position = v.position / (v.position.x * u.zero)

    def fragment(f, u):
        return u.map.sample(sl.vec(u.zero / u.zero, f.pixel.x / u.zero)) / u.zero

    uniforms = {"zero": 0, "map": g3.Texture2D(make_noise(8, 8, 3), anisotropy=8)}
    non_finite_shapes = (
        make_shader_shape(vertex=vertex, uniforms=uniforms),
        make_shader_shape(fragment=fragment, uniforms=uniforms),
    )
    assert_colors_close(
        render_nodes(*non_finite_shapes, make_quad(RED, distance=0.5), antialias=antialias).color, RED, 0
    )


def test_wgsl_identifiers_never_shadow_type_names():
    for line_count in range(70):
        emitter = wgsl.WgslEmitter("Constants", True, str)
        emitter.lines += [""] * line_count
        emitter.emit([functions.repeat(3, 0.0, lambda index, total: total + index)])
        names = re.findall(r"(?:let|var) (\w+)", "\n".join(emitter.lines))
        assert names and not any(re.fullmatch(r"[iuf](16|32|64)", name) for name in names)
