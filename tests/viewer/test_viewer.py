"""The Viewer controls that the window and the widget share, driven by synthetic input events."""

import io
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.viewer_scene import SIZE, find_color_centroid, make_two_box_world

import grove3d as g3
from grove3d.viewer.input_state import InputState

RED_BOX_PIXEL, BLUE_BOX_PIXEL, BACKGROUND_PIXEL = (100, 120), (220, 120), (160, 30)


class ViewerDriver:
    """Sends input events to a Viewer and updates it with a simulated clock."""

    def __init__(self, scene=None, camera=None, **options):
        self.scene = scene or make_two_box_world()
        self.viewer = g3.Viewer(self.scene, camera, size=SIZE, **options)
        self.report, self.now = InputState(self.viewer.handle).report, 100.0
        self.advance()
        self.advance()

    def advance(self, seconds=0.0):
        """Advance the clock by `seconds`, and return whether the viewer rendered a new frame."""
        self.now += seconds
        return self.viewer.update(self.now)

    def send_keys(self, *keys):
        for key in keys:
            self.report("key_down", key)
            self.report("key_up", key)
        return self.advance()

    def drag(self, start, end, button="left", modifiers=()):
        self.report("pointer_down", button, start, modifiers=modifiers)
        for step in np.linspace(start, end, 4):
            self.report("pointer_move", position=tuple(step), modifiers=modifiers)
        self.report("pointer_up", button, end)
        return self.advance()

    def send_click(self, position):
        self.drag(position, (position[0] + 1, position[1]))

    def project(self, point):
        return self.viewer.camera.project(point, SIZE)[:2]

    @property
    def image(self):
        return self.viewer.frame.color


CAMERAS = {
    "perspective": lambda: g3.Camera(translation=(0, 0, 5), near=4, far=6),
    "orthographic": lambda: g3.Camera.orthographic(4.5, translation=(0, 0, 5)),
    "opencv": lambda: g3.Camera.from_opencv(
        [[260, 0, 159.5], [0, 260, 119.5], [0, 0, 1]], np.diag([1, -1, -1]), (0, 0, 5), SIZE
    ),
}


@pytest.fixture(params=CAMERAS)
def driver(request):
    return ViewerDriver(camera=CAMERAS[request.param]())


def test_orbit_preserves_the_pivot_distance_and_horizon(driver):
    assert driver.drag(BACKGROUND_PIXEL, (220, 60))
    pose = driver.viewer.camera.world_transform
    assert pose[0, 3] < 0 < pose[1, 3]
    np.testing.assert_allclose([np.linalg.norm(pose[:3, 3]), pose[1, 0]], [5, 0], atol=1e-9)
    np.testing.assert_allclose(driver.project((0, 0, 0)), (159.5, 119.5))
    driver.drag(BACKGROUND_PIXEL, (160, 3000))
    np.testing.assert_allclose(driver.viewer.camera.translation, (0, 5, 0), atol=1e-9)


@pytest.mark.parametrize(("button", "modifiers"), [("right", ()), ("middle", ()), ("left", ["shift"])])
def test_panning_keeps_the_pivot_under_the_pointer(driver, button, modifiers):
    driver.drag(BACKGROUND_PIXEL, (190, 50), button, modifiers)
    np.testing.assert_allclose(driver.project((0, 0, 0)), (189.5, 139.5))


def test_zoom_scales_the_image_at_the_pivot_depth(driver):
    before = driver.project((1, 0, 0))[0] - 159.5
    driver.report("wheel", wheel=(0, -3))
    assert driver.advance()
    assert driver.project((1, 0, 0))[0] - 159.5 == pytest.approx(before / 1.15**3)
    assert find_color_centroid(driver.image, 2)
    for notches in [1000] * 300 + [-1000] * 300:
        driver.report("wheel", wheel=(0, notches))
    driver.send_keys("f")
    assert find_color_centroid(driver.image, 0) < (160, 0) < find_color_centroid(driver.image, 2)


def test_copied_camera_code_reproduces_the_image_offscreen(driver):
    copied, namespace = [], {"g3": g3}
    driver.viewer.clipboard = copied.append
    driver.drag(BACKGROUND_PIXEL, (200, 50))
    driver.report("wheel", wheel=(0, 1))
    driver.send_keys("k")
    exec(copied[0], namespace)
    assert abs(g3.render(driver.scene, namespace["camera"], size=SIZE).color.astype(int) - driver.image).max() <= 1


def test_click_picks_and_drag_translates_the_node(driver):
    red, blue = driver.scene.children
    driver.scene.add(g3.Group(blue, scale=(1, 2, 1), name="holder").rotate(20, (1, 0, 0)))
    driver.send_click(RED_BOX_PIXEL)
    assert driver.viewer.picked is red
    driver.send_click(BLUE_BOX_PIXEL)
    assert "Picked: holder / blue" in driver.viewer.overlay().status
    assert len(driver.viewer.overlay().outline) == 12
    local_grab_point = np.linalg.inv(blue.world_transform) @ [*driver.viewer.find_selection_at(BLUE_BOX_PIXEL).point, 1]
    driver.drag(BLUE_BOX_PIXEL, (250, 80))
    np.testing.assert_allclose(driver.project((blue.world_transform @ local_grab_point)[:3]), (250, 80), atol=1e-3)
    driver.drag(RED_BOX_PIXEL, (110, 130))  # not picked, so this orbits
    assert red.translation.tolist() == [-1, 0, 0]
    driver.send_click((5, 200))
    assert driver.viewer.picked is None


def test_picking_distinguishes_instances_and_links():
    shape = g3.Shape3D(g3.box(), instances=[(-1, 0, 0), (1, 0, 0)])
    driver = ViewerDriver(shape, g3.Camera.orthographic(4, translation=(0, 0, 5)))
    driver.send_click(BLUE_BOX_PIXEL)
    driver.drag(BLUE_BOX_PIXEL, (220, 60))
    np.testing.assert_allclose(shape.instances.transforms, [(-1, 0, 0), (1, 1, 0)], atol=1e-9)

    shared = g3.SharedGroup(g3.Shape3D(g3.box(), name="box"))
    world = g3.World(*(g3.Link(shared, name=f"at {x}", translation=(x, 0, 0)) for x in (-1, 1)))
    driver = ViewerDriver(world, g3.Camera(translation=(0, 0, 5)))
    driver.send_click(BLUE_BOX_PIXEL)
    assert driver.viewer.selection.label == "at 1 / box"
    world.remove(world.children[1])
    driver.send_keys("x")
    assert driver.viewer.picked is None


def test_pick_flags_and_capabilities_are_respected():
    driver = ViewerDriver()
    red, blue = driver.scene.children
    red.pickable = False
    driver.scene.add(g3.Shape3D(g3.box(), translation=(0.6, 0, 2), pickable=False))
    driver.scene.compile()
    driver.send_click(RED_BOX_PIXEL)
    assert driver.viewer.picked is None
    driver.send_click(BLUE_BOX_PIXEL)
    driver.drag(BLUE_BOX_PIXEL, BACKGROUND_PIXEL)
    assert "ALLOW_TRANSFORM_WRITE" in driver.viewer.message
    assert blue.translation.tolist() == [1, 0, 0]


def test_fly_speed_is_independent_of_frame_rate():
    end_positions = []
    for frame_count in (5, 20):
        driver = ViewerDriver()
        driver.report("key_down", "w")
        driver.advance(60)  # idle time before the key press must not count
        for _ in range(frame_count):
            assert driver.advance(0.5 / frame_count)
        driver.report("key_up", "w")
        assert not driver.advance(1)
        end_positions.append(driver.viewer.camera.translation)
    np.testing.assert_allclose(end_positions, [(0, 0, 5 - 0.5 * 0.7 * 5)] * 2, atol=1e-9)


@pytest.mark.parametrize("has_light", [False, True])
def test_display_modes_change_the_image_without_modifying_the_scene(has_light):
    scene = make_two_box_world().add(*[g3.DirectionalLight()] * has_light)
    before, driver = pickle.dumps(scene), ViewerDriver(scene)
    images = [driver.image]
    for key in "12":
        driver.send_keys(key)
        images.append(driver.image)
    driver.send_keys("3", "x")
    images.append(driver.image)
    driver.send_keys("x")
    for end in ((100, 30), (160, 90)):
        driver.drag(BACKGROUND_PIXEL, end, modifiers=["ctrl"])
        images.append(driver.image)
    driver.drag(BACKGROUND_PIXEL, (200, 30))
    assert len({image.tobytes() for image in images}) == 6
    assert pickle.dumps(scene) == before
    driver.send_keys("r")
    assert np.array_equal(driver.image, images[0])
    assert np.array_equal(g3.render(scene, size=SIZE).color, images[0])


def make_animated_world():
    world = make_two_box_world()
    for name, seconds, end in (("rise", 2, (-1, 2, 0)), ("sink", 4, (-1, -4, 0))):
        sequence = g3.KeyframeSequence([0, seconds], [(-1, 0, 0), end])
        world.children[0].add_track(g3.AnimationTrack(sequence, "translation", g3.AnimationClip(name=name)))
    return world


def test_playing_pausing_scrubbing_and_clips():
    driver = ViewerDriver(make_animated_world())

    def get_height():
        return pytest.approx(driver.scene.children[0].translation[1], abs=1e-6)

    assert driver.advance(2.5)
    assert get_height() == 0.5
    driver.send_keys("space")
    assert not driver.advance(1)
    assert driver.viewer.wait == math.inf
    driver.drag((10, 235), (240, 100))
    assert get_height() == 1.5
    assert driver.viewer.overlay().progress == pytest.approx(0.75)
    driver.send_keys(",", ",", ",")
    assert get_height() == 1.4
    driver.now += 61  # an idle window does not call update
    driver.send_keys("n", "space")
    driver.advance(3)
    assert get_height() == -3
    assert driver.scene.active_clip is None


def test_viewer_cycles_through_scene_cameras_and_tracks_their_motion():
    world = make_two_box_world().add(
        behind := g3.Camera(name="behind", aspect=1, translation=(0, 0, -5)).look_at((0, 0, 0))
    )
    driver = ViewerDriver(world)
    driver.send_keys("c")
    assert "behind" in driver.viewer.message
    assert driver.project((1, 1, 0)) - (159.5, 119.5) == pytest.approx([-120 / 5 / math.tan(math.radians(25))] * 2)
    behind.translate((1, 0, 0))
    assert driver.project((1, 0, 0))[0] == pytest.approx(159.5)
    driver.send_keys("c")
    assert driver.viewer.camera is world.active_camera


def test_behaviors_receive_input_and_the_viewer_idles_between_wakeups():
    received = []

    def record_wakeups(_):
        received.extend((yield g3.WakeupOnInput("key_down", "w")).events)
        received.append((yield 2.0).elapsed)

    driver = ViewerDriver(make_two_box_world().add(g3.Behavior(record_wakeups)), controls=False)
    assert driver.viewer.wait == math.inf
    driver.report("pointer_move", position=(7, 8))
    assert not driver.advance(1)
    driver.report("key_down", "W", modifiers=["shift"])
    assert driver.advance(1)
    assert driver.viewer.wait == 2
    assert not driver.advance(1)
    assert driver.advance(1)
    assert received == [g3.InputEvent("key_down", "w", (7, 8), held=("shift", "w")), 2]
    assert driver.viewer.camera is driver.scene.active_camera


def test_screenshot_does_not_overwrite_existing_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grove3d-1.png").write_text("existing")
    driver = ViewerDriver()
    driver.send_keys("h", "p")
    assert Path("grove3d-1.png").read_text() == "existing"
    assert np.array_equal(Image.open("grove3d-2.png"), driver.image)
    assert ("wheel", "zoom") in driver.viewer.overlay().help


def test_overlay_reports_the_update_rate():
    driver = ViewerDriver(make_animated_world())
    for _ in range(60):
        driver.advance(1 / 40)
    assert driver.viewer.overlay().status[0].startswith("40 fps")


def test_empty_scene_accepts_every_control(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    driver = ViewerDriver(g3.World())
    driver.send_click(RED_BOX_PIXEL)
    driver.drag(RED_BOX_PIXEL, BLUE_BOX_PIXEL)
    driver.send_keys(*"fnc123xrpkh,.", "escape", "space")
    assert len(np.unique(driver.image.view("u4"))) == 1
    with pytest.raises(g3.InvalidValueError, match="expected a node"):
        g3.Viewer("model.obj")


def test_world_has_a_png_repr_for_notebooks():
    image = Image.open(io.BytesIO(make_two_box_world()._repr_png_()))
    assert find_color_centroid(image, 0) < find_color_centroid(image, 2)


def test_a_projected_point_can_be_picked():
    crate = g3.Shape3D(g3.box())
    viewer = g3.Viewer(g3.World(crate), size=(32, 32))
    viewer.pick(viewer.camera.project((0, 0, 0), viewer.size)[:2])
    assert viewer.picked is crate
