"""Times sprites and points alternately with hand-written OpenGL on llvmpipe, and compares the images.

sprites  10,000 Sprite3D nodes with soft edges, blended by depth; OpenGL sorts them with NumPy and draws once
cutouts  the same with an alpha test instead of blending
points   a million coloured points of one pixel, in scan order
dots     the same, three pixels wide
"""

import argparse
import os
import statistics
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
from harness import compute_projection

import grove3d as g3

VIEW = SimpleNamespace(size=(1280, 720), fovy=50, near=1, far=200)
BACKGROUND = (0.1, 0.1, 0.15)
FRAMES = 10

SPRITE_SHADERS = (
    """uniform mat4 view_projection; uniform vec2 focal_scale; in vec3 center; in vec2 corner; out vec2 uv;
    void main() {
        gl_Position = view_projection * vec4(center, 1) + vec4((corner - 0.5) * focal_scale, 0, 0);
        uv = corner;
    }""",
    """uniform sampler2D image; in vec2 uv; out vec4 pixel;
    void main() { pixel = texture(image, uv); TEST }""",
)
POINT_SHADERS = (
    """uniform mat4 view_projection; in vec3 position, color; flat out vec3 shade;
    void main() { gl_Position = view_projection * vec4(position, 1); shade = color; }""",
    "flat in vec3 shade; out vec4 pixel; void main() { pixel = vec4(shade, 1); }",
)


def compute_camera_pose(frame):
    angle = frame * 0.3
    return g3.Camera(translation=(60 * np.sin(angle), 20, 60 * np.cos(angle))).look_at((0, 0, 0)).transform


def compile_program(gl, sources, alpha_test=""):
    return gl.program(*("#version 330\n" + source.replace("TEST", alpha_test) for source in sources))


def build_sprites(gl, rng, cutout=False):
    centers = rng.uniform(-25, 25, (10_000, 3)).astype("f4")
    x, y = np.meshgrid(*[np.linspace(-1, 1, 32)] * 2)
    image = g3.Image2D(np.dstack([x * 0 + 1, abs(x), abs(y), np.clip(2 - 2 * np.hypot(x, y), 0, 1)]))
    appearance = g3.Appearance(blend="replace", alpha_threshold=0.5) if cutout else g3.Appearance()
    scene = g3.World(*(g3.Sprite3D(image, appearance, smooth=True, translation=center) for center in centers))

    texture = gl.texture((32, 32), 4, image.pixels[::-1].copy())
    texture.repeat_x = texture.repeat_y = False
    texture.build_mipmaps()
    texture.use()
    program = compile_program(gl, SPRITE_SHADERS, "if (pixel.a < 0.5) discard;" if cutout else "")
    program["focal_scale"] = tuple(np.diag(compute_projection(VIEW))[:2])
    quads = np.arange(4 * len(centers), dtype="i4").reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].copy()
    corners, indices = np.tile(np.array([(0, 0), (1, 0), (1, 1), (0, 1)], "f4"), (len(centers), 1)), gl.buffer(quads)
    layout = [(gl.buffer(centers.repeat(4, axis=0)), "3f", "center"), (gl.buffer(corners), "2f", "corner")]
    vertex_array = gl.vertex_array(program, layout, indices)
    gl.enable_only(gl.DEPTH_TEST if cutout else gl.BLEND)

    def draw(matrix):
        indices.write(quads[np.argsort(centers @ matrix[3, :3] * (1 if cutout else -1))])
        vertex_array.render()

    return scene, program, draw


def build_points(gl, rng, size=1):
    x, z = (axis.ravel() + rng.normal(0, 0.02, axis.size) for axis in np.meshgrid(*[np.linspace(-30, 30, 1000)] * 2))
    positions = np.column_stack([x, 4 * np.sin(x / 4) * np.cos(z / 5) + rng.normal(0, 0.1, x.size), z]).astype("f4")
    colors = np.clip(positions / (60, 10, 60) + 0.5, 0, 1).astype("f4")
    scene = g3.Shape3D(g3.Geometry(positions, colors=colors), g3.Appearance(point_size=size))

    program = compile_program(gl, POINT_SHADERS)
    vertex_array = gl.vertex_array(
        program, [(gl.buffer(positions), "3f", "position"), (gl.buffer(colors), "3f", "color")]
    )
    gl.enable_only(gl.DEPTH_TEST)
    gl.point_size = size
    return scene, program, lambda _: vertex_array.render(gl.POINTS)


SCENES = {
    "sprites": build_sprites,
    "cutouts": partial(build_sprites, cutout=True),
    "points": build_points,
    "dots": partial(build_points, size=3),
}


def build_renderers(name, seed=0, backend="cpu"):
    """Return two functions that render the scene `name` from a camera pose: Grove3D's and OpenGL's."""
    import moderngl

    gl = moderngl.create_context(standalone=True, backend="egl")
    target = gl.framebuffer(gl.renderbuffer(VIEW.size), None if name == "sprites" else gl.depth_renderbuffer(VIEW.size))
    target.use()
    scene, program, draw = SCENES[name](gl, np.random.default_rng(seed))
    renderer, background = g3.Renderer(*VIEW.size, antialias=False, backend=backend), g3.Background(BACKGROUND)
    camera, pixels = g3.Camera(fovy=VIEW.fovy, near=VIEW.near, far=VIEW.far), np.empty((*VIEW.size[::-1], 4), np.uint8)

    def draw_grove3d(pose):
        camera.matrix = pose
        return renderer.render(scene, camera, background=background, outputs=("color",)).color

    def draw_opengl(pose):
        matrix = (compute_projection(VIEW) @ np.linalg.inv(pose)).astype("f4")
        program["view_projection"].write(matrix.T.tobytes())
        target.clear(*BACKGROUND, 1)
        draw(matrix)
        target.read_into(pixels, components=4)
        return pixels[::-1]

    return draw_grove3d, draw_opengl


def measure_frame_ms(draw, poses):
    start = time.perf_counter()
    for pose in poses:
        draw(pose)
    return (time.perf_counter() - start) / len(poses) * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="*", default=list(SCENES))
    parser.add_argument("--rounds", type=int, default=5, help="number of runs; the median is reported")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ["LIBGL_ALWAYS_SOFTWARE"] = "1"
    poses = [compute_camera_pose(frame) for frame in range(FRAMES)]
    print(f"{'scene':10}{'Grove3D ms':>12}{'llvmpipe ms':>13}{'ratio':>8}{'mean error':>12}")
    for name in args.scenes:
        renderers = build_renderers(name, args.seed)
        error = abs(np.subtract(*(draw(poses[1])[..., :3].astype(int) for draw in renderers))).mean()
        rounds = [[measure_frame_ms(draw, poses) for draw in renderers] for _ in range(args.rounds)]
        grove3d_ms, opengl_ms = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:10}{grove3d_ms:12.2f}{opengl_ms:13.2f}{opengl_ms / grove3d_ms:7.1f}x{error:12.2f}", flush=True)


if __name__ == "__main__":
    main()
