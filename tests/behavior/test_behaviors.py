"""The scheduler and its wake-ups."""

import math

import numpy as np
import pytest

import grove3d as g3

KEY = g3.InputEvent("key_down", "A")
CLICK = g3.InputEvent("pointer_down", "left", position=(3, 4))
NEAR_BOUNDS = g3.BoundingSphere(radius=2)


class RecordingBehavior(g3.Behavior):
    """Repeatedly waits for `wakeup`, and records each stimulus by frame index."""

    def __init__(self, wakeup, **attributes):
        super().__init__(**attributes)
        self.wakeup, self.stimuli = wakeup, {}

    def run(self, scheduler):
        while True:
            stimulus = yield self.wakeup
            self.stimuli[scheduler.frame] = stimulus


def collect_fired_frames(wakeup, inputs):
    scheduler = g3.Scheduler(listener := RecordingBehavior(wakeup))
    for frame, events in enumerate(inputs):
        scheduler.step(frame * 0.1, events)
    return list(listener.stimuli)


def move_along_x(node, world, x_positions, **options):
    scheduler = g3.Scheduler(world, **options)
    for frame, x in enumerate(x_positions):
        node.translation = (x, 0, 0)
        scheduler.step(frame)


@pytest.mark.parametrize(
    ("wakeup", "expected"),
    [
        (None, [1, 2, 3, 4, 5, 6]),
        (0, [1, 2, 3, 4, 5, 6]),
        (g3.WakeupOnElapsedFrames(2), [3, 6]),
        (0.3, [3, 6]),
        (g3.WakeupOnElapsedTime(0.15), [2, 4, 6]),
        (g3.WakeupOnActivation(), [0]),
        (g3.WakeupOnInput(), [0, 2, 5]),
        (g3.WakeupOnInput("key_down", "a"), [0, 5]),
        (g3.WakeupOnInput("key_up"), []),
        (g3.WakeupOnInput(key="a") | g3.WakeupOnElapsedTime(0.3), [0, 3, 5]),
        (g3.WakeupOnInput(key="a") & g3.WakeupOnInput(key="left"), [2, 5]),
        ((g3.WakeupOnInput(key="a") | g3.WakeupOnInput(key="b")) & g3.WakeupOnElapsedFrames(2), [3, 6]),
        (g3.WakeupOnInput(key="b") & g3.WakeupOnElapsedFrames() | g3.WakeupOnInput(key="left"), [2, 5]),
    ],
)
def test_wakeup_fires_in_expected_frames(wakeup, expected):
    assert collect_fired_frames(wakeup, [[KEY], [], [CLICK], [], [], [CLICK, KEY], []]) == expected


def test_stimulus_reports_time_criteria_and_events():
    key, never = g3.WakeupOnInput(key="a"), g3.WakeupOnElapsedTime(9)
    listener = RecordingBehavior(key | never)
    g3.Scheduler(listener).step(1).step(3, [CLICK, KEY, g3.InputEvent("key_down", "a")])
    stimulus = listener.stimuli[1]
    assert (stimulus.time, stimulus.elapsed, stimulus.criteria, stimulus.events) == (3, 2, [key], [KEY, KEY])


def test_behaviors_run_by_interval_then_tree_order():
    run_order = []

    def record_run(name):
        run_order.append(name)
        yield

    inner = g3.Group()
    world = g3.World(g3.Behavior(record_run("last"), interval=9), inner, g3.Behavior(record_run("third")))
    scheduler = g3.Scheduler(world)
    assert scheduler.next_due == 0
    inner.add(g3.Behavior(record_run("second")))
    world.add(g3.Behavior(record_run("first"), interval=0))
    scheduler.step(0).step(1).step(2)
    assert run_order == ["first", "second", "third", "last"]


def test_posts_are_delivered_once_per_listener():
    def post_messages(scheduler):
        yield
        scheduler.post("go")
        scheduler.post("stop")

    sender = g3.Behavior(post_messages)
    early, late = (RecordingBehavior(g3.WakeupOnBehaviorPost("go"), interval=interval) for interval in (0, 9))
    source_listener = RecordingBehavior(g3.WakeupOnBehaviorPost(source=sender), interval=9)
    scheduler = g3.Scheduler(g3.Group(early, sender, late, source_listener))
    assert scheduler.step(0).step(1).next_due == 1
    scheduler.step(2).step(3).post("go")
    scheduler.step(4).step(5)
    assert (list(early.stimuli), list(late.stimuli), list(source_listener.stimuli)) == ([2, 4], [1, 4], [1])
    assert source_listener.stimuli[1].posts == [("go", sender), ("stop", sender)]


def test_transform_changes():
    node = g3.Group()
    listener = RecordingBehavior(g3.WakeupOnTransformChange(node))
    move_along_x(node, listener, [0, 0, 1, 1, 2])
    assert list(listener.stimuli) == [2, 4] and listener.stimuli[2].nodes == [node]


def test_scheduling_bounds_and_the_viewer():
    camera = g3.Camera()
    bounded = [g3.WakeupOnElapsedFrames(), g3.WakeupOnActivation(), g3.WakeupOnDeactivation()]
    listeners = [RecordingBehavior(wakeup, bounds=NEAR_BOUNDS) for wakeup in bounded]
    listeners += [
        RecordingBehavior(g3.WakeupOnViewPlatformEntry(NEAR_BOUNDS)),
        RecordingBehavior(g3.WakeupOnViewPlatformExit(NEAR_BOUNDS)),
    ]
    other_space_listener = RecordingBehavior(g3.WakeupOnActivation(), bounds=NEAR_BOUNDS, bounds_node=g3.Node())
    world = g3.World(g3.Group(*listeners, other_space_listener, translation=(10, 0, 0)), camera, active_camera=camera)
    move_along_x(camera, world, [0, 9, 10, 11, 13, 13, 10])
    assert [list(recorder.stimuli) for recorder in (*listeners, other_space_listener)] == [
        [2, 3, 6],
        [1, 6],
        [4],
        [1, 6],
        [4],
        [0],
    ]


@pytest.mark.parametrize(
    "bounds", [NEAR_BOUNDS, g3.BoundingBox((-2, -2, -2), (2, 2, 2)), g3.BoundingPolytope([(2, 0, 0, -4)])]
)
def test_activation_radius_extends_the_viewer(bounds):
    camera, listener = g3.Camera(), RecordingBehavior(g3.WakeupOnActivation(), bounds=bounds)
    move_along_x(camera, listener, [5.1, 4.9], camera=camera, activation_radius=3)
    assert list(listener.stimuli) == [1]


def test_reattaching_restarts_a_function_and_resumes_a_generator():
    counts = []

    def count_steps(_):
        for index in range(9):
            counts.append(index)
            assert (yield).time >= 0

    group = g3.Group(g3.Behavior(count_steps), g3.Behavior(count_steps(None)))
    scheduler = g3.Scheduler(world := g3.World(group)).step(0).step(1)
    world.remove(group)
    scheduler.step(2)
    world.add(group)
    scheduler.step(3).step(4)
    assert counts == [0, 0, 1, 1, 0, 1, 2]


def test_next_due_is_the_earliest_timed_wakeup():
    def get_next_due(wakeup):
        return g3.Scheduler(RecordingBehavior(wakeup)).step(1).next_due

    key, later = g3.WakeupOnInput(), g3.WakeupOnElapsedTime(2)
    assert [get_next_due(None), get_next_due(later), get_next_due(key | later)] == [1, 3, 3]
    assert get_next_due(key) == get_next_due(g3.WakeupOnElapsedFrames(passive=True)) == math.inf


def test_geometry_updater():
    geometry = g3.Geometry([(0, 0, 0)])
    g3.Scheduler(g3.GeometryUpdater(geometry, lambda t: [(t, 0, 0)])).step(1).step(2)
    assert geometry.positions.tolist() == [[2, 0, 0]]
    updater = g3.GeometryUpdater(geometry, lambda t: {"positions": np.ones((2, 3)), "normals": np.ones((1, 3))})
    with pytest.raises(g3.InvalidValueError, match="rows of normal"):
        g3.Scheduler(updater).step(1)
    assert geometry.positions.tolist() == [[2, 0, 0]]


def test_script_exception_terminates_only_that_behavior():
    def raise_error(_):
        yield
        raise KeyError("mine")

    listener = RecordingBehavior(None)
    scheduler = g3.Scheduler(g3.Group(g3.Behavior(raise_error), listener)).step(0)
    with pytest.raises(KeyError, match="mine"):
        scheduler.step(1)
    assert scheduler.step(2) and list(listener.stimuli) == [2]


@pytest.mark.parametrize(
    ("script", "pattern"),
    [
        (lambda scheduler: None, "must be a generator"),
        (lambda scheduler: (yield "soon"), "must yield"),
        (lambda scheduler: (yield -1), "seconds must be >= 0"),
        (lambda scheduler: (yield scheduler.step(1)), "cannot call step"),
        (lambda scheduler: (yield g3.WakeupOnInput("keypress")), "kind must be one of"),
        (lambda scheduler: (yield g3.WakeupOnCollisionEntry(scheduler.scene, "faces")), "triangles"),
        (lambda scheduler: (yield g3.WakeupOnTransformChange(g3.Material())), "node"),
    ],
)
def test_invalid_script_raises_descriptive_error(script, pattern):
    with pytest.raises(g3.InvalidValueError, match=pattern):
        g3.Scheduler(g3.Behavior(script)).step(0)


def test_behavior_is_suspended_while_disabled_or_deselected():
    listener = RecordingBehavior(g3.WakeupOnElapsedFrames() | g3.WakeupOnDeactivation())
    switch = g3.Switch(listener, which=0)
    scheduler = g3.Scheduler(switch)
    for frame, (enabled, which) in enumerate([(1, 0), (1, 0), (0, 0), (1, 0), (1, None), (1, None), (1, 0)]):
        listener.enabled, switch.which = enabled, which
        scheduler.step(frame)
    assert list(listener.stimuli) == [1, 3, 4, 6] and listener.stimuli[4].criteria == [g3.WakeupOnDeactivation()]


def test_two_behaviors_cannot_share_a_generator():
    behavior = g3.Behavior(None for _ in range(9))
    with pytest.raises(g3.InvalidValueError, match="already in use"):
        g3.Scheduler(g3.Group(behavior, behavior.duplicate())).step(0)


def test_collisions():
    mover, wall = g3.Shape3D(g3.box()), g3.Shape3D(g3.box(), translation=(0, 0.1, 0.1))
    size = g3.world_bounds(mover).size[0]
    wakeup_types = g3.WakeupOnCollisionEntry, g3.WakeupOnCollisionMovement, g3.WakeupOnCollisionExit
    for by in ("bounds", "triangles"):
        listeners = [RecordingBehavior(wakeup_type(mover, by)) for wakeup_type in wakeup_types]
        move_along_x(mover, g3.World(mover, wall, *listeners), size * np.array([-2, -0.9, -0.9, 0.5, 2, 2, 0.5]))
        assert [list(recorder.stimuli) for recorder in listeners] == [[1, 6], [3], [4]]
        assert all(stimulus.nodes == [wall] for recorder in listeners for stimulus in recorder.stimuli.values())


def test_triangles_collide_later_than_bounds():
    ball, other = g3.Shape3D(g3.sphere(1)), g3.Shape3D(g3.sphere(1), translation=(0, 1.6, 0))
    listeners = [RecordingBehavior(g3.WakeupOnCollisionEntry(ball, by)) for by in ("bounds", "triangles")]
    move_along_x(ball, g3.World(ball, other, *listeners), [3, 1.6, 0.5])
    assert [list(recorder.stimuli) for recorder in listeners] == [[1], [2]]


@pytest.mark.parametrize("removed_index", [0, 1])
def test_removing_a_shape_ends_its_collision(removed_index):
    shapes = g3.Shape3D(g3.box()), g3.Shape3D(g3.box())
    listener = RecordingBehavior(g3.WakeupOnCollisionExit(shapes[0]))
    scheduler = g3.Scheduler(g3.World(*shapes, listener)).step(0)
    scheduler.scene.remove(shapes[removed_index])
    assert scheduler.step(1).step(2) and list(listener.stimuli) == [1] and listener.stimuli[1].nodes == [shapes[1]]
