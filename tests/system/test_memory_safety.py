"""No sequence of Python calls corrupts memory: frozen arrays, and edits from threads, callbacks and signal handlers."""

import contextlib
import copy
import io
import itertools
import pickle
import signal
import sys
import threading

import numpy as np
import pytest
from support.images import make_renderer

import grove3d as g3
from grove3d.core import thread_pool

pytestmark = [pytest.mark.all_backends, pytest.mark.bounds_checked]

CAMERA_POSITION = (0, 0, 4)
OUTPUTS = "color", "depth", "normal", "node_id", "triangle_id"
MESH_ARRAYS = "positions", "normals", "texcoords", "triangles"


def render_scene(world, outputs=OUTPUTS):
    return make_renderer((24, 24)).render(world, g3.Camera(translation=CAMERA_POSITION), outputs=outputs)


def make_rigid_skin(vertex_count):
    return g3.Skin(np.zeros((vertex_count, 1), int), np.ones((vertex_count, 1)))


def make_objects_with_arrays():
    geometry = g3.sphere(segments=4)
    rows = geometry.positions
    geometry.update(extra_texcoords=[rows], attributes={"weight": rows}, colors=abs(rows))
    return [
        geometry,
        g3.Instances(np.zeros((2, 3)), np.ones((2, 3))),
        g3.MorphTarget(rows, extra_texcoords=[rows]),
        make_rigid_skin(3),
        g3.Image2D(np.zeros((2, 2), np.uint8), palette=np.zeros((2, 3))),
        g3.KeyframeSequence([0, 1], [0, 1]),
        g3.Group(matrix=np.eye(4)),
        g3.Raster(np.zeros((2, 2)), depth=np.ones((2, 2))),
        g3.MorphingMesh(geometry, targets=[g3.MorphTarget(rows)], weights=[1]).drawn_geometry(),
    ]


def list_stored_arrays(scene_object):
    values = [value for name, value in vars(scene_object).items() if name in scene_object._attributes]
    values += [element for value in values if isinstance(value, tuple) for element in value]
    values += [element for value in values if isinstance(value, dict) for element in value.values()]
    return [value for value in values if isinstance(value, np.ndarray)]


@pytest.mark.parametrize(
    "copy_object",
    [lambda source: source, copy.copy, copy.deepcopy, lambda source: pickle.loads(pickle.dumps(source))],
    ids=["original", "copy", "deepcopy", "pickle"],
)
def test_stored_arrays_cannot_be_made_writable(copy_object):
    for scene_object in map(copy_object, make_objects_with_arrays()):
        arrays = list_stored_arrays(scene_object)
        assert arrays
        for array in arrays:
            view = array[:]
            while isinstance(view, np.ndarray):
                with pytest.raises(ValueError, match="WRITEABLE"):
                    view.flags.writeable = True
                view = view.base
            assert memoryview(array).readonly


def test_arrays_are_independent_of_those_that_the_caller_holds():
    triangles = np.array([[0, 1, 2]], np.int32)
    geometry, buffers = g3.Geometry(np.eye(3), triangles), []
    triangles[:] = 10**9
    data = pickle.dumps(geometry, 5, buffer_callback=lambda buffer: buffers.append(bytearray(buffer)))
    restored = pickle.loads(data, buffers=buffers)
    for buffer in buffers:
        buffer[:] = b"\x7f" * len(buffer)
    assert buffers and geometry.triangles.tolist() == restored.triangles.tolist() == [[0, 1, 2]]


def test_pixels_cannot_be_made_writable_after_a_render():
    image = g3.Image2D(np.zeros((2, 2, 3)))
    render_scene(g3.Shape3D(g3.sphere(), g3.Appearance(textures=[image])))
    with pytest.raises(ValueError, match="WRITEABLE"):
        image.pixels.flags.writeable = True


def test_user_object_array_stays_writable():
    array = np.zeros(3)
    assert g3.Group(user_object=array).user_object is array and array.flags.writeable


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_assigning_shape_or_dtype_does_not_affect_kernels():
    geometry, instances = g3.sphere(), g3.Instances(np.zeros((4, 3)))
    expected = render_scene(g3.Shape3D(g3.sphere()))
    geometry.positions.shape = instances.transforms.shape = (-1, 1)
    geometry.triangles.dtype = np.int8
    shape = g3.Shape3D(geometry, instances=instances)
    np.testing.assert_allclose(render_scene(shape).depth, expected.depth)
    assert g3.pick(shape, g3.PickRay(CAMERA_POSITION, (0, 0, -1))).distance == pytest.approx(3, abs=0.05)


def test_reassigned_probe_is_validated_again():
    probe = g3.PickRay(CAMERA_POSITION, (0, 0, -1))
    probe.origin = 8
    with pytest.raises(g3.InvalidValueError, match="origin"):
        g3.pick(g3.Shape3D(g3.box()), probe)


@contextlib.contextmanager
def edit_on_thread(edit):
    """Call `edit(step)` repeatedly on another thread during the block, with frequent thread switches."""
    stop_event, errors, switch_interval = threading.Event(), [], sys.getswitchinterval()

    def run_edits():
        try:
            for step in itertools.count():
                edit(step)
                if stop_event.wait(0.0002):
                    return
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run_edits)
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        sys.setswitchinterval(switch_interval)
    assert not errors


def test_concurrent_update_gives_the_old_or_the_new_frame():
    variants = [g3.sphere(segments=count) for count in (4, 40, 12)]
    expected = [render_scene(g3.Shape3D(variant)) for variant in variants]
    shape = g3.Shape3D(g3.sphere(segments=4))

    def replace_arrays(step):
        shape.geometry.update(**{name: getattr(variants[step % 3], name) for name in MESH_ARRAYS})

    with edit_on_thread(replace_arrays):
        frames = [render_scene(shape) for _ in range(60)]
    for frame in frames:
        assert any(
            all(np.allclose(frame.arrays[name], other.arrays[name], atol=1e-4) for name in OUTPUTS)
            for other in expected
        )
    replace_arrays(1)
    np.testing.assert_array_equal(render_scene(shape).triangle_id, expected[1].triangle_id)


def make_edited_scene():
    """Return a world, and a function that makes one seeded edit. Single assignments leave it inconsistent at times."""
    rng, variants = np.random.default_rng(0), [g3.sphere(segments=count) for count in (4, 30)]
    image, sequence = g3.Image2D(np.zeros((4, 4, 3))), g3.KeyframeSequence([0, 1], np.eye(3)[:2])
    shape = g3.Shape3D(g3.sphere(segments=4), g3.Appearance(textures=[image]), instances=np.zeros((2, 3)))
    joint, label = g3.Group(tracks=[g3.AnimationTrack(sequence, "translation")]), g3.Text2D("a", pixels=8)
    mesh = g3.SkinnedMesh(variants[0], skin=make_rigid_skin(len(variants[0].positions)), joints=[joint])
    group = g3.Group()
    world = g3.World(shape, joint, mesh, label, group, g3.DirectionalLight())

    def replace_mesh(variant, count):
        targets = [g3.MorphTarget(variant.positions)]
        mesh.update(geometry=variant, skin=make_rigid_skin(len(variant.positions)), targets=targets, weights=[0.1])

    def assign_geometry_arrays(variant, count):
        for name in MESH_ARRAYS:
            setattr(shape.geometry, name, getattr(variant, name))

    def assign_instances(variant, count):
        shape.instances.transforms = np.zeros((count, 3))
        shape.instances.colors = np.ones((count, 3))

    edits = [
        replace_mesh,
        assign_geometry_arrays,
        assign_instances,
        lambda variant, count: image.update(pixels=np.zeros((count, 70 - count, 3))),
        lambda variant, count: sequence.update(times=np.arange(count), values=np.zeros((count, 3))),
        lambda variant, count: label.update(text="a" * (count % 3 + 1)),
        lambda variant, count: group.add(*[g3.Shape3D(variant) for _ in range(count % 5)]),
        lambda variant, count: group.remove(*group.children),
    ]
    return world, lambda _: edits[rng.integers(len(edits))](variants[rng.integers(2)], int(rng.integers(1, 64)))


READERS = {
    "render": render_scene,
    "preview": lambda world: g3.render(world, size=(16, 16), outputs=("depth",)),
    "pick": lambda world: g3.pick_all(world, g3.PickRay(CAMERA_POSITION, (0, 0, -1))),
    "cast_rays": lambda world: g3.cast_rays(world, np.eye(3) * 4, -np.eye(3)).position,
    "collisions": lambda world: g3.collisions(world, world.children[2]),
    "animate": lambda world: world.animate(0.5),
    "normals": lambda world: g3.with_normals(world.children[0].geometry),
    "pickle": pickle.dumps,
    "save_stl": lambda world: g3.save(world, io.BytesIO(), format="stl"),
    "save_glb": lambda world: g3.save(world, io.BytesIO(), format="glb"),
}


def count_successes(read, world, call_count):
    success_count = 0
    for _ in range(call_count):
        with contextlib.suppress(g3.Grove3DError):
            read(world)
            success_count += 1
    return success_count


@pytest.mark.filterwarnings("ignore::grove3d.Grove3DWarning")
@pytest.mark.parametrize("reader", READERS)
def test_concurrent_edits_give_a_result_or_a_typed_error(reader):
    world, edit = make_edited_scene()
    READERS[reader](world)
    with edit_on_thread(edit):
        count_successes(READERS[reader], world, 40)
    np.testing.assert_array_equal(render_scene(world).color, render_scene(copy.deepcopy(world)).color)


@pytest.mark.skipif(not hasattr(signal, "SIGPROF"), reason="needs interval timers")
@pytest.mark.parametrize("reader", ["render", "pick"])
def test_signal_handler_may_edit_and_read_the_scene(reader):
    world, edit = make_edited_scene()
    READERS[reader](world)

    def edit_and_read(*_):
        edit(0)
        count_successes(READERS["pick"], world, 1)

    READERS["pick"](world)
    previous_handler = signal.signal(signal.SIGPROF, edit_and_read)
    try:
        for step in range(60):
            signal.setitimer(signal.ITIMER_PROF, 0.0001 * (step + 1))  # one signal per call, at a varying point
            count_successes(READERS[reader], world, 1)
            world.children[2].geometry.update(normals=world.children[2].geometry.normals)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)
    np.testing.assert_array_equal(render_scene(world).color, render_scene(copy.deepcopy(world)).color)


def test_interrupted_join_still_waits_for_workers(monkeypatch):
    started, released, finished = threading.Event(), threading.Event(), threading.Event()
    cancel_or_wait = thread_pool._Task.cancel_or_wait

    def interrupt_first_join(task):
        monkeypatch.setattr(thread_pool._Task, "cancel_or_wait", lambda task: (released.set(), cancel_or_wait(task)))
        raise KeyboardInterrupt

    def run_worker(worker_index):
        if worker_index:
            started.set()
            released.wait(60)
            finished.set()
        started.wait(60)

    monkeypatch.setattr(thread_pool._Task, "cancel_or_wait", interrupt_first_join)
    with pytest.raises(KeyboardInterrupt):
        thread_pool.run_parallel(run_worker, 2)
    assert finished.is_set()


@pytest.mark.parametrize("color_count", [2, 5])
@pytest.mark.parametrize("file_format", ["stl", "obj", "ply", "glb", "m3g"])
def test_saving_instances_with_mismatched_colors_raises_invalid_value_error(file_format, color_count):
    shape = g3.Shape3D(g3.box(), instances=np.zeros((3, 3)))
    shape.instances.colors = np.ones((color_count, 3))
    with pytest.raises(g3.InvalidValueError, match=f"3 transforms but {color_count} colors"):
        g3.save(shape, io.BytesIO(), format=file_format)
