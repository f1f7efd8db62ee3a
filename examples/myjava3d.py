"""MyJava3D, from chapter 2 of Daniel Selman's "Java 3D Programming": an OBJ model that rotates one degree per frame.

Writes one frame to myjava3d.svg with the vector back end or, with --show, animates it in a window.
"""

import argparse
from pathlib import Path

import numpy as np

import grove3d as g3
from grove3d import shading

AMBIENT, DIFFUSE, SPECULAR, GLOSSINESS = 0.3, 0.5, 0.2, 5


def book_camera(turn, pitch, focal, position, scale, size):
    """Return the book's camera, which orbits the world's Z axis by `turn` (yaw) and `pitch`, in degrees.

    `focal` times `scale` is the focal length in pixels. `position` is the world origin's (right, up, depth) in view
    space, and `size` the image's (width, height).
    """
    (sin_t, sin_p), (cos_t, cos_p) = np.sin(np.radians([turn, pitch])), np.cos(np.radians([turn, pitch]))
    view = np.eye(4)
    view[:3] = [
        (cos_t, -sin_t, 0, position[0]),
        (sin_t * sin_p, cos_t * sin_p, cos_p, position[1]),
        (-sin_t * cos_p, -cos_t * cos_p, sin_p, -position[2]),
    ]
    return g3.Camera.perspective(2 * np.degrees(np.arctan(size[1] / 2 / (focal * scale))), matrix=np.linalg.inv(view))


def shade_phong(fragment, uniforms):
    """Return the book's grey level. It uses Phong's reflection vector, whereas g3.Material uses Blinn's half vector."""
    normal, to_light = fragment.world_normal, uniforms.to_light
    to_eye = shading.normalize(uniforms.eye - fragment.world_position)
    n_dot_l = shading.dot(normal, to_light)
    highlight = shading.power(shading.dot(shading.reflect(-to_light, normal), to_eye), GLOSSINESS)
    intensity = AMBIENT + shading.select(n_dot_l > 0, DIFFUSE * n_dot_l + SPECULAR * highlight, 0)
    return shading.vec(intensity, intensity, intensity)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=Path(__file__).parent / "models" / "grove.obj")
    parser.add_argument("--view-angle", nargs=3, type=float, default=(0, 25, 180), metavar=("TURN", "PITCH", "FOCAL"))
    parser.add_argument("--light-angle", nargs=2, type=float, default=(30, 50), metavar=("TURN", "PITCH"))
    parser.add_argument("--screen-position", nargs=3, type=float, default=(0, 0, 20), metavar=("RIGHT", "UP", "DEPTH"))
    parser.add_argument("--scale", type=float, default=20)
    parser.add_argument("--size", nargs=2, type=int, default=(640, 480))
    parser.add_argument("--style", choices=[style.value for style in g3.VectorStyle], default="filled")
    parser.add_argument("--antialias", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--frame", type=int, default=30, help="index of the frame to write")
    parser.add_argument("--show", action="store_true", help="open a window instead of writing a file")
    args = parser.parse_args()

    model = g3.load(args.model, resize=True).rotate(90, (1, 0, 0))  # most files have Y up, and the book has Z
    to_light = book_camera(*args.light_angle, 1, (0, 0, 1), 1, args.size).matrix[:3, 2]
    appearance = g3.ShaderAppearance(
        fragment=shade_phong,
        uniforms={"to_light": to_light, "eye": (0, 0, 0)},
        shading="faceted" if args.show else "per_pixel",
    )
    world = g3.World(model, g3.AlternateAppearance(appearance=appearance), background=(1, 1, 1))
    world.active_camera = camera = g3.Camera()

    def update_camera(scheduler):
        yaw, pitch, focal_length = args.view_angle
        while True:
            view = book_camera(yaw + scheduler.frame, pitch, focal_length, args.screen_position, args.scale, args.size)
            camera.update(matrix=view.matrix, fovy=view.fovy)
            appearance.set_uniforms(eye=view.matrix[:3, 3])
            yield

    world.add(g3.Behavior(update_camera))
    options = {"size": args.size, "antialias": args.antialias}
    if args.show:
        polygon_mode = {"points": "point", "wireframe": "line", "hidden_line": "line"}.get(args.style)
        g3.show(world, title="MyJava3D", polygon_mode=polygon_mode, **options)
    else:
        scheduler = g3.Scheduler(world)
        for frame in range(args.frame + 1):
            scheduler.step(frame / 60)
        g3.render_svg(world, style=args.style, averaged_normals=True, **options).save("myjava3d.svg")


if __name__ == "__main__":
    main()
