"""Video encoding and rendering, verified by decoding with FFmpeg and Pillow."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence
from support.images import CLEAR, compute_mask_bounds, make_noise

import grove3d as g3

EXTENSIONS = ["mp4", "webm", "gif", "webp"]


def decode_video(path):
    """Return the frames as RGBA, and the start time of the last frame in seconds."""
    if path.suffix in (".gif", ".webp"):
        with Image.open(path) as image:
            frames = [
                (np.array(entry.convert("RGBA")), entry.info["duration"]) for entry in ImageSequence.Iterator(image)
            ]
        return np.array([pixels for pixels, _ in frames]), sum(delay for _, delay in frames[:-1]) / 1000
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    return np.array([frame.to_ndarray(format="rgba") for frame in frames]), frames[-1].time


def load_image_sequence(directory):
    return np.array([np.array(Image.open(path)) for path in sorted(directory.glob("*.png"))])


def make_animated_box():
    box = g3.Shape3D(g3.box((1, 2, 0.5)))
    for name, end in (("Across", (9, 3, -2)), ("Up", (0, 5, 0))):
        keys = g3.KeyframeSequence([0, 0.5, 1], [(0, 0, 0), end, (1, 0, 0)])
        box.add_track(g3.AnimationTrack(keys, "translation", g3.AnimationClip(name)))
    return g3.World(box)


@pytest.mark.parametrize("size", [(48, 32), (47, 33), (1, 1)])
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_encoding_preserves_size_color_and_timing(tmp_path, extension, size):
    colors = make_noise(7, 1, 1, 3)
    g3.save_video(np.broadcast_to(colors, (7, *size[::-1], 3)), path := tmp_path / f"a.{extension}", fps=30)
    frames, last_start_time = decode_video(path)
    height, width = (side + side % 2 * (extension == "mp4") for side in size[::-1])
    assert frames.shape == (7, height, width, 4) and last_start_time == pytest.approx(6 / 30, abs=0.002)
    assert abs(frames[..., :3].astype(int) - colors).mean() < 3


def test_odd_size_mp4_is_padded_for_yuv420p(tmp_path):
    source_frames = np.zeros((2, 33, 47, 3), np.uint8)
    source_frames[:, 32:], source_frames[:, :, 46:] = 255, 255
    g3.save_video(source_frames, path := tmp_path / "a.mp4")
    with av.open(path) as container:
        assert next(container.decode(video=0)).format.name == "yuv420p"
    white = decode_video(path)[0][0, ..., 0] > 128
    assert white[32:].all() and white[:, 46:].all() and not white[:32, :46].any()


@pytest.mark.parametrize("extension", ["gif", "webp", "mp4"])
def test_transparent_pixels_do_not_show_previous_frame(tmp_path, extension):
    source_frames = np.zeros((2, 32, 32, 4), np.uint8)
    source_frames[0, :16], source_frames[1, 16:] = (255, 0, 0, 255), (0, 0, 255, 255)
    g3.save_video(source_frames, path := tmp_path / f"a.{extension}")
    if extension == "mp4":
        assert decode_video(path)[0][1, :12].min() > 250
    else:
        np.testing.assert_array_equal(decode_video(path)[0][..., 3], source_frames[..., 3])


@pytest.mark.parametrize("name", [*(f"a.{extension}" for extension in EXTENSIONS), "%03d.png"])
def test_frames_are_streamed(tmp_path, name):
    handles = []

    def generate_frames():
        for frame_index in range(12):
            assert sum(handle() is not None for handle in handles) <= 3
            handles.append(weakref.ref(pixels := make_noise(16, 16, 4, seed=frame_index)))
            yield pixels

    g3.save_video(generate_frames(), tmp_path / name)
    assert len(handles) == 12


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_failure_keeps_the_old_file(tmp_path, extension):
    (path := tmp_path / f"a.{extension}").write_bytes(b"old")
    with pytest.raises(g3.InvalidValueError, match="frame 2 has the shape"):
        g3.save_video([make_noise(8, 8, 3), make_noise(8, 8, 3), make_noise(8, 9, 3)], path)
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("options", "frame_count"),
    [
        ({}, 8),
        ({"clip": "Up", "view": (100, -30)}, 8),
        ({"turntable": True}, 32),
        ({"turntable": True, "up": "z", "duration": 2}, 16),
        ({"time": 0.5}, 32),
    ],
)
@pytest.mark.parametrize("size", [(101, 61), (60, 120)])
def test_the_whole_motion_stays_in_view(tmp_path, options, frame_count, size):
    g3.render_file(make_animated_box(), tmp_path / "%04d.png", size=size, fps=8, background=CLEAR, **options)
    masks = load_image_sequence(tmp_path)[..., 3] > 0
    x, y, width, height = compute_mask_bounds(masks.any(axis=0))
    assert len(masks) == frame_count and masks.any(axis=(1, 2)).all() and (masks[0] != masks[1]).any()
    assert 0 < x < x + width < size[0] and 0 < y < y + height < size[1]
    assert max(width / size[0], height / size[1]) > (0.4 if options.get("turntable") else 0.7)


def test_turntable_orbits_full_revolution(tmp_path):
    g3.render_file(g3.box((2, 1, 1)), tmp_path / "%d.png", size=(64, 48), fps=1, view=(0, 0), background=CLEAR)
    front, side, back, opposite_side = load_image_sequence(tmp_path)[..., 3].astype(int)
    assert (
        abs(front - back).mean() < 1 and abs(side - opposite_side).mean() < 1 and abs(front - front[:, ::-1]).mean() < 1
    )
    assert compute_mask_bounds(front)[2] > 1.4 * compute_mask_bounds(side)[2]


def test_clip_on_executor_uses_scene_camera(tmp_path):
    world = make_animated_box()
    world.active_camera = g3.Camera(translation=(3, 2, 15))
    with ThreadPoolExecutor(3) as pool:
        g3.render_file(world, tmp_path / "%02d.png", size=(40, 30), fps=14, executor=pool)
    expected = [g3.render(world.animate(frame_index / 14), size=(40, 30)).color for frame_index in range(14)]
    np.testing.assert_array_equal(load_image_sequence(tmp_path), expected)


def test_gif_has_one_frame_unless_animated(tmp_path):
    for model, options, frame_count in [
        (g3.box(), {}, 1),
        (make_animated_box(), {}, 5),
        (make_animated_box(), {"time": 0.5}, 1),
    ]:
        g3.render_file(model, tmp_path / "a.gif", size=(16, 16), fps=5, **options)
        with Image.open(tmp_path / "a.gif") as image:
            assert image.n_frames == frame_count


def test_missing_dependency_error_names_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(g3.Grove3DError, match=r"grove3d\[video\]"):
        g3.render_file(g3.box(), tmp_path / "a.mp4")


def test_video_falls_back_to_framing_camera(tmp_path):
    world = make_animated_box().add(camera := g3.Camera(translation=(0, 0, -50)))
    world.active_camera = camera
    g3.save(world, tmp_path / "a.glb")
    with pytest.warns(g3.Grove3DWarning, match="camera sees nothing"), ThreadPoolExecutor(1) as pool:
        g3.render_file(tmp_path / "a.glb", tmp_path / "%d.png", size=(40, 30), fps=4, background=CLEAR, executor=pool)
    assert load_image_sequence(tmp_path)[..., 3].any(axis=(1, 2)).tolist() == [True] * 4


@pytest.mark.parametrize("transparent_index", [None, 0, 3])
def test_webm_keeps_the_transparency_of_any_frame(tmp_path, transparent_index):
    source_frames = np.full((5, 32, 32, 4), (200, 40, 90, 255), np.uint8)
    if transparent_index is not None:
        source_frames[transparent_index, :16, :, 3] = 0
    g3.save_video(source_frames, path := tmp_path / "a.webm", fps=10)
    with av.open(path) as container:
        decoder = av.CodecContext.create("libvpx-vp9", "r")  # FFmpeg's own VP9 decoder ignores alpha
        frames = [frame for packet in container.demux(video=0) for frame in decoder.decode(packet)]
    assert frames[0].format.name == ("yuv420p" if transparent_index is None else "yuva420p")
    alpha = np.array([frame.to_ndarray(format="rgba")[..., 3] for frame in frames], int)
    assert abs(alpha - source_frames[..., 3]).max() <= 4
    colors, last_start_time = decode_video(path)
    assert abs(colors[..., :3].astype(int) - (200, 40, 90)).max() <= 4 and last_start_time == pytest.approx(0.4)


@pytest.mark.parametrize("extension", ["mp4", "webm"])
def test_video_is_tagged_with_the_srgb_transfer_function(tmp_path, extension):
    g3.save_video(make_noise(2, 8, 8, 3), path := tmp_path / f"a.{extension}")
    with av.open(path) as container:
        assert container.streams.video[0].codec_context.color_trc == 13


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_video_is_written_to_an_unseekable_file_object(tmp_path, extension):
    blocks = []
    g3.save_video(make_noise(3, 8, 8, 3), SimpleNamespace(write=blocks.append), format=extension)
    (path := tmp_path / f"a.{extension}").write_bytes(b"".join(blocks))
    assert decode_video(path)[0].shape == (3, 8, 8, 4)


def test_webp_frame_durations_exceed_ten_milliseconds(tmp_path):
    g3.save_video(make_noise(20, 8, 8, 3), path := tmp_path / "a.webp", fps=90)
    with Image.open(path) as image:
        assert min(frame.convert("RGB").info["duration"] for frame in ImageSequence.Iterator(image)) > 10
    with pytest.raises(g3.InvalidValueError, match="to 90"):
        g3.save_video(make_noise(2, 8, 8, 3), path, fps=120)


def test_missing_h264_encoder_error_suggests_webm(tmp_path, monkeypatch):
    monkeypatch.setattr(av, "codecs_available", {"libvpx-vp9"})
    with pytest.raises(g3.MissingExtraError, match=r"libx264.*\.webm"):
        g3.save_video(make_noise(2, 8, 8, 3), tmp_path / "a.mp4")
