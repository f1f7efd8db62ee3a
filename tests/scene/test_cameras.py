"""Calibrated cameras, checked against OpenCV and against rendered images."""

import cv2
import numpy as np
import pytest
from support.images import BLACK, compute_coverage, make_noise, make_renderer, render_nodes

import grove3d as g3

pytestmark = pytest.mark.all_backends

VGA, SMALL_SIZE = (640, 480), (96, 64)
KINECT = np.array([[525, 0, 319.5], [0, 525, 239.5], [0, 0, 1]])
FRUSTUM = np.array([[1.5, 0, 0.2, 0], [0, 2, -0.1, 0], [0, 0, -11 / 9, -40 / 9], [0, 0, -1, 0]])  # near 2, far 20
OBLIQUE_NEAR = FRUSTUM + np.outer([0, 0, 1, 0], [0.05, 0.02, 0, 0])
CABINET = np.array([[0.5, 0, 0.1, 0.4], [0, 0.6, 0.1, 0.4], [0, 0, -0.1, -1], [0, 0, 0, 1]])
POSE = {"translation": (0.3, -0.2, 5), "orientation": g3.quaternion(15, (1, 2, 3))}


def make_calibration(seed, size=SMALL_SIZE, skew=0.0):
    """Return random OpenCV parameters for an image of `size`: K, a rotation vector and a translation."""
    rng = np.random.default_rng(seed)
    (fx, fy), (cx, cy) = rng.uniform(0.8, 1.5, 2) * size[0], rng.uniform(0.35, 0.65, 2) * size
    return np.array([[fx, skew, cx], [0, fy, cy], [0, 0, 1]]), rng.normal(size=3), rng.normal((0, 0, 5), 0.2)


def make_calibrated_camera(seed, skew=0.0):
    return g3.Camera.from_opencv(*make_calibration(seed, skew=skew), SMALL_SIZE)


CAMERAS = {
    "perspective": lambda: g3.Camera.perspective(40, **POSE),
    "stretched": lambda: g3.Camera.perspective(40, aspect=1, near=1, far=50, **POSE),
    "mirrored": lambda: g3.Camera.perspective(40, scale=(-1, 1, 1), **POSE),
    "orthographic": lambda: g3.Camera.orthographic(3, **POSE),
    "opencv": lambda: make_calibrated_camera(1),
    "skewed": lambda: make_calibrated_camera(2, skew=9),
    "frustum": lambda: g3.Camera.generic(FRUSTUM, **POSE),
    "oblique near plane": lambda: g3.Camera.generic(OBLIQUE_NEAR, **POSE),
    "cabinet": lambda: g3.Camera.generic(CABINET, **POSE),
    "off axis": lambda: g3.Camera.off_axis((-2, -1, 1), (2, -1, 0), (-2, 1.5, 1), (1, 0.5, 5)),
    "left eye": lambda: g3.Camera.perspective(40, **POSE).stereo_pair(SMALL_SIZE, 0.5, 4)[0],
}
for_each_camera = pytest.mark.parametrize("make_camera", CAMERAS.values(), ids=CAMERAS)


def make_random_points(seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (50, 3))


def test_centered_square_is_mirror_symmetric(antialias):
    camera = g3.Camera.from_opencv(KINECT, np.eye(3), (0, 0, 2), VGA)
    square = g3.Shape3D(g3.plane(), g3.Appearance(cull="none"))
    frame = render_nodes(square, camera=camera, size=VGA, antialias=antialias)
    mask = frame.depth > 0
    assert mask.sum() == 262**2  # the side is 262.5 pixels, so each half covers 131 pixel centres
    np.testing.assert_array_equal(mask, mask[::-1])
    np.testing.assert_array_equal(mask, mask[:, ::-1])
    np.testing.assert_array_equal(compute_coverage(frame), compute_coverage(frame)[::-1, ::-1])


@pytest.mark.parametrize("seed", range(5))
def test_rendered_image_matches_opencv_projection(seed, antialias):
    K, rvec, t = make_calibration(seed, VGA)
    camera, box = g3.Camera.from_opencv(K, cv2.Rodrigues(rvec)[0], t, VGA), g3.box((2, 2, 2))
    expected = cv2.projectPoints(make_random_points(seed), rvec, t, K, None)[0][:, 0]
    np.testing.assert_allclose(camera.project(make_random_points(seed), VGA)[:, :2], expected, atol=1e-8, rtol=0)

    # Barycentrics identify a point on the mesh independently of the camera.
    outputs = ("color", "triangle_id", "barycentrics")
    frame = render_nodes(g3.Shape3D(box), camera=camera, size=VGA, outputs=outputs, antialias=antialias)
    y, x = (axis[::37] for axis in np.nonzero(frame.triangle_id >= 0))
    points = np.einsum("pc,pcx->px", frame.barycentrics[y, x], box.positions[box.triangles[frame.triangle_id[y, x]]])
    projected = cv2.projectPoints(points.astype(float), rvec, t, K, None)[0][:, 0]
    assert len(x) > 500 and abs(projected - np.column_stack([x, y])).max() < 0.01


@for_each_camera
def test_project_and_unproject_match_the_rendered_image(make_camera, antialias):
    camera, sphere = make_camera(), g3.sphere(1.2, segments=12)
    outputs = ("color", "depth", "triangle_id", "barycentrics", "position")
    frame = render_nodes(g3.Shape3D(sphere), camera=camera, size=SMALL_SIZE, outputs=outputs, antialias=antialias)
    y, x = np.nonzero(frame.depth)
    points = np.einsum(
        "pc,pcx->px", frame.barycentrics[y, x], sphere.positions[sphere.triangles[frame.triangle_id[y, x]]]
    )
    pixels = np.column_stack([x, y, frame.depth[y, x]])
    assert len(x) > 300
    np.testing.assert_allclose(camera.project(points, SMALL_SIZE)[:, :2], pixels[:, :2], atol=0.01, rtol=0)
    np.testing.assert_allclose(camera.project(points, SMALL_SIZE)[:, 2], pixels[:, 2], rtol=1e-4)
    np.testing.assert_allclose(camera.unproject(pixels, SMALL_SIZE), points, atol=5e-4)
    np.testing.assert_allclose(frame.position[y, x], points, atol=5e-4)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("decimals", [16, 4])
def test_opencv_parameters_round_trip(seed, decimals):
    K, rvec, t = make_calibration(seed, skew=3)
    R = cv2.Rodrigues(rvec)[0].round(decimals)
    camera = g3.Camera.from_opencv(K, R, t[:, None], SMALL_SIZE)
    for actual, expected in zip(camera.to_opencv(SMALL_SIZE), (K, R, t), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-11, rtol=0)
    np.testing.assert_allclose(camera.translation, -np.linalg.solve(R, t), atol=1e-12)


def test_rotation_vector_matches_cv2_rodrigues():
    for rvec in (np.zeros((3, 1)), np.array([[0.3], [-2], [1]])):
        R = g3.Camera.from_opencv(KINECT, rvec, (0, 0, 0), VGA).to_opencv(VGA)[1]
        np.testing.assert_allclose(R, cv2.Rodrigues(rvec)[0], atol=1e-12)


@for_each_camera
@pytest.mark.parametrize("scale", [(1, 1, 1), (2, 0.5, 3)])
def test_to_opencv_reproduces_the_projection_of_any_camera(make_camera, scale):
    camera = make_camera()
    rig = g3.Group(camera, scale=scale).rotate(20, (0, 1, 0))
    K, R, t = rig.children[0].to_opencv(SMALL_SIZE)
    np.testing.assert_allclose(R @ R.T, np.eye(3), atol=1e-12)
    assert np.linalg.det(R) > 0 and not np.tril(K, -1).any() and K[2, 2] == 1
    camera_points = make_random_points() @ R.T + t
    rays = (
        camera_points / camera_points[:, 2:]
        if camera.compute_projection(SMALL_SIZE).is_perspective
        else camera_points * (1, 1, 0) + (0, 0, 1)
    )
    assert (camera_points[:, 2] > 0).all()
    np.testing.assert_allclose((rays @ K.T)[:, :2], camera.project(make_random_points(), SMALL_SIZE)[:, :2], atol=1e-9)


def test_to_opencv_returns_known_values_for_a_symmetric_camera():
    K, R, t = g3.Camera.perspective(90, translation=(1, 2, 3)).to_opencv(VGA)
    np.testing.assert_allclose(K, [[240, 0, 319.5], [0, 240, 239.5], [0, 0, 1]], atol=1e-12)
    np.testing.assert_allclose(np.column_stack([R, t]), [[1, 0, 0, -1], [0, -1, 0, 2], [0, 0, -1, 3]], atol=1e-12)
    np.testing.assert_allclose(g3.Camera.orthographic(2).to_opencv(VGA)[0], K)


def test_projection_matrix_clips_at_the_opengl_near_and_far_planes():
    camera, wall = g3.Camera.generic(FRUSTUM), g3.Shape3D(g3.plane((99, 99)))
    for distance, is_visible in [(1.99, False), (2.01, True), (19.9, True), (20.1, False)]:
        wall.translation = 0, 0, -distance
        np.testing.assert_allclose(render_nodes(wall, camera=camera).depth, distance * is_visible, rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_off_axis_camera_maps_screen_corners_to_image_corners(seed):
    rng = np.random.default_rng(seed)
    corner, right, up = rng.normal(size=(3, 3))
    eye = corner + np.cross(right, up) + right * rng.normal() + up * rng.normal()
    camera = g3.Camera.off_axis(corner, corner + right, corner + up, eye)
    projected = camera.project([corner, corner + right, corner + up, corner + right + up], VGA, corner_origin=True)
    np.testing.assert_allclose(projected[:, :2], [(0, 480), (640, 480), (0, 0), (640, 0)], atol=1e-8)
    np.testing.assert_allclose(projected[:, 2], np.linalg.norm(np.cross(right, up)))
    np.testing.assert_allclose(camera.translation, eye)


@pytest.mark.parametrize("convergence", [np.inf, 4])
@pytest.mark.parametrize("name", ["perspective", "stretched", "opencv", "frustum"])
def test_stereo_disparity_matches_inverse_depth(name, convergence):
    camera = CAMERAS[name]()
    left, right = (
        eye.project(make_random_points(), SMALL_SIZE) for eye in camera.stereo_pair(SMALL_SIZE, 0.2, convergence)
    )
    center, focal_length = camera.project(make_random_points(), SMALL_SIZE), camera.to_opencv(SMALL_SIZE)[0][0, 0]
    np.testing.assert_allclose(
        left[:, 0] - right[:, 0], focal_length * 0.2 * (1 / center[:, 2] - 1 / convergence), atol=1e-9
    )
    np.testing.assert_allclose(left[:, 1:], right[:, 1:], atol=1e-9)
    np.testing.assert_allclose((left + right) / 2, center, atol=1e-9)


@pytest.mark.parametrize("shape", [(1, 1, 3), (61, 97, 3), (33, 4031, 3), (3023, 17, 3), (40, 50, 4), (40, 50)])
def test_background_image_is_copied_exactly(shape, antialias):
    photo, size = make_noise(*shape), shape[1::-1]
    if shape[2:] == (4,):
        photo[..., 3] = 255
    camera = g3.Camera.from_opencv(*make_calibration(0, size), size)
    frame = make_renderer(size, antialias=antialias).render(g3.World(), camera, background=photo)
    np.testing.assert_array_equal(frame.color[..., :3], np.broadcast_to(np.atleast_3d(photo)[..., :3], (*shape[:2], 3)))
    assert not frame.depth.any() and (frame.color[..., 3] == 255).all()


@for_each_camera
def test_mesh_is_composited_over_the_background_image(make_camera):
    photo, sphere = make_noise(*SMALL_SIZE[::-1], 3), g3.Shape3D(g3.sphere(), g3.Appearance(color=BLACK))
    frame = render_nodes(sphere, camera=make_camera(), size=SMALL_SIZE, background=g3.Background(image=photo))
    np.testing.assert_array_equal(frame.color[..., :3], photo * (frame.depth == 0)[..., None])


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: g3.Camera.from_opencv(KINECT.T, np.eye(3), (0, 0, 0), VGA), "K must be"),
        (lambda: g3.Camera.from_opencv(KINECT * np.nan, np.eye(3), (0, 0, 0), VGA), "K: expected finite"),
        (lambda: g3.Camera.from_opencv(KINECT, np.eye(4), (0, 0, 0), VGA), "R needs the shape"),
        (lambda: g3.Camera.from_opencv(KINECT, np.zeros((3, 3)), (0, 0, 0), VGA), "R cannot be inverted"),
        (lambda: g3.Camera.from_opencv(KINECT, np.eye(3), (0, 0, 0), (480, 640, 3)), "size needs"),
        (lambda: g3.Camera.from_opencv(KINECT, np.eye(3), (0, 0, 0), VGA, near=-1), "above 0"),
        (lambda: g3.Camera().project([(1, 2)], VGA), "points need"),
        (lambda: g3.Camera().project([(1, 2, 3)], (640, 0)), "above 0"),
        (lambda: g3.Camera.orthographic().stereo_pair(VGA), "perspective"),
        (lambda: g3.Camera().stereo_pair(VGA, convergence=0), "convergence"),
        (lambda: g3.Camera.off_axis((0, 0, 0), (1, 0, 0), (2, 0, 0), (0, 0, 1)), "one line"),
        (lambda: g3.Camera.off_axis((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, -1)), "in front"),
    ],
)
def test_invalid_argument_error_names_the_cause(invalid_call, message):
    with pytest.raises(g3.InvalidValueError, match=message):
        invalid_call()
