"""The peers of defaults.py. Each loads a model with its usual glTF loader, and returns `draw(matrix, seconds)`.

A peer that lacks a feature does less work than Grove3D, never more. Requires Mesa's EGL and lavapipe.
"""

import os

import numpy as np

SIZE, FOVY, AMBIENT = (800, 600), 30, 0.3
LIGHTS = ((0.45, -0.65, -0.6), 0.8), ((-0.75, 0.1, -0.65), 0.35), ((0.1, -0.5, 0.85), 0.25)
"""The (direction, intensity) of each directional light. The first is the key light."""


def look_at(position, target):
    back = np.subtract(position, target) / np.linalg.norm(np.subtract(position, target))
    right = np.cross((0, 1, 0), back) / np.hypot(back[0], back[2])
    return np.vstack([np.column_stack([right, np.cross(back, right), back, position]), (0, 0, 0, 1)])


def build_pyrender(model):
    """Requires pyrender and a recent PyOpenGL. Four samples. It has no skinning, so it draws the rest pose."""
    os.environ["PYOPENGL_PLATFORM"] = "egl"
    np.infty = np.inf  # noqa: NPY201  (pyrender still uses it)
    import pyrender as pr
    import trimesh

    scene = pr.Scene.from_trimesh_scene(trimesh.load_scene(model.glb), ambient_light=[AMBIENT] * 3)
    for direction, intensity in LIGHTS[: 1 if model.shadows else None]:  # shadows apply to all lights or none
        scene.add(pr.DirectionalLight(intensity=np.pi * intensity), pose=look_at((0, 0, 0), direction))
    camera = scene.add(pr.PerspectiveCamera(np.radians(FOVY), model.near, model.far))
    renderer, flags = (
        pr.OffscreenRenderer(*SIZE),
        pr.RenderFlags.RGBA | pr.RenderFlags.SHADOWS_DIRECTIONAL * model.shadows,
    )

    def draw(matrix, _):
        scene.set_pose(camera, matrix)
        return renderer.render(scene, flags)

    return draw


def build_pygfx(model):
    """Requires pygfx, gltflib, imageio and Pillow. It has no multisampling and no depth readback.

    It uses one sample and its post-process antialiasing, which is cheaper than its default of that plus supersampling.
    """
    import pygfx as gfx

    gltf = gfx.load_gltf(model.glb, quiet=True)
    for light in list(gltf.scene.iter(lambda node: isinstance(node, gfx.Light))):
        light.parent.remove(light)
    scene = gfx.Scene().add(gltf.scene, gfx.AmbientLight(intensity=AMBIENT), gfx.Background.from_color("#fff"))
    for direction, intensity in LIGHTS:
        scene.add(light := gfx.DirectionalLight(intensity=np.pi * intensity))
        light.local.position = np.negative(direction)
    aspect = SIZE[0] / SIZE[1]  # pygfx's field of view spans the mean of width and height
    fov = np.degrees(2 * np.arctan(np.tan(np.radians(FOVY) / 2) * (1 + aspect) / 2))
    camera = gfx.PerspectiveCamera(fov, aspect, depth_range=(model.near, model.far))
    from rendercanvas.offscreen import RenderCanvas

    canvas, mixer = RenderCanvas(size=SIZE), gfx.AnimationMixer()
    renderer = gfx.WgpuRenderer(canvas, pixel_ratio=1)
    canvas.request_draw(lambda: renderer.render(scene, camera))
    if model.duration:
        (action := mixer.clip_action(gltf.animations[0])).play()

    def draw(matrix, seconds):
        camera.local.matrix = matrix
        if model.duration:
            mixer.update((seconds - action.time) % model.duration)
        return np.asarray(canvas.draw()), None

    return draw


def build_panda3d(model):
    """Requires panda3d, panda3d-gltf, panda3d-simplepbr, NumPy and Pillow. Four samples."""
    import panda3d.core as p

    settings = "load-display p3headlessgl", "window-type offscreen", "audio-library-name null", "sync-video 0"
    p.load_prc_file_data("", "\n".join([*settings, f"win-size {SIZE[0]} {SIZE[1]}", "textures-power-2 none"]))
    import simplepbr
    from direct.actor.Actor import Actor
    from direct.showbase.ShowBase import ShowBase

    base = ShowBase()
    base.set_background_color(1, 1, 1, 1)
    base.disable_mouse()
    simplepbr.init(
        msaa_samples=4,
        max_lights=len(LIGHTS),
        use_normal_maps=model.has_normal_map,
        use_occlusion_maps=model.has_normal_map,
        enable_shadows=False,
    )
    base.render.set_antialias(p.AntialiasAttrib.M_multisample)
    root = base.loader.load_model(model.glb, noCache=True)
    root.clear_light()
    root = Actor(root) if model.duration else root
    root.reparent_to(base.render)
    z_up = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    lights = [(p.AmbientLight(""), AMBIENT), *((p.DirectionalLight(""), intensity) for _, intensity in LIGHTS)]
    for (light, intensity), direction in zip(lights, (None, *(direction for direction, _ in LIGHTS)), strict=True):
        light.color = intensity, intensity, intensity, 1
        base.render.set_light(node := base.render.attach_new_node(light))
        if direction:
            node.look_at(*z_up[:3, :3] @ direction)
    base.camLens.set_fov(np.degrees(2 * np.arctan(np.tan(np.radians(FOVY) / 2) * SIZE[0] / SIZE[1])), FOVY)
    base.camLens.set_near_far(model.near, model.far)
    color, depth = p.Texture(), p.Texture()
    base.win.add_render_texture(color, p.GraphicsOutput.RTM_copy_ram)
    (scene_buffer,) = (window for window in base.graphics_engine.windows if window != base.win)
    scene_buffer.add_render_texture(depth, p.GraphicsOutput.RTM_copy_ram, p.GraphicsOutput.RTP_depth)
    clip = root.get_anim_names()[0] if model.duration else None

    def draw(matrix, seconds):
        base.cam.set_mat(p.Mat4(*(z_up @ matrix @ z_up.T).T.ravel()))
        if clip:
            root.pose(clip, seconds * root.get_frame_rate(clip))
        base.task_mgr.step()
        pixels = np.frombuffer(color.get_ram_image(), np.uint8).reshape(*SIZE[::-1], -1)
        return pixels[::-1, :, 2::-1], np.frombuffer(depth.get_ram_image(), np.uint32)

    return draw


def build_vtk(model):
    """Requires vtk, NumPy and Pillow. Four samples, where its default is eight. It draws a skin's rest pose."""
    from vtkmodules import vtkRenderingCore as core
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkCommonCore import vtkFloatArray, vtkUnsignedCharArray
    from vtkmodules.vtkIOImport import vtkGLTFImporter
    from vtkmodules.vtkRenderingOpenGL2 import vtkEGLRenderWindow

    renderer = core.vtkRenderer(background=(1, 1, 1))
    window = vtkEGLRenderWindow(off_screen_rendering=True, multi_samples=4, size=SIZE)
    window.AddRenderer(renderer)
    importer = vtkGLTFImporter(file_name=model.glb, render_window=window)
    importer.Update()
    renderer.RemoveAllLights()
    for direction, intensity in LIGHTS:
        renderer.AddLight(core.vtkLight(position=tuple(np.negative(direction)), intensity=np.pi * intensity))
    renderer.SetActiveCamera(camera := core.vtkCamera(view_angle=FOVY, clipping_range=(model.near, model.far)))
    color, depth, pixel_bounds = vtkUnsignedCharArray(), vtkFloatArray(), (0, 0, SIZE[0] - 1, SIZE[1] - 1)

    def draw(matrix, _):
        camera.position, camera.focal_point, camera.view_up = matrix[:3, 3], model.center, matrix[:3, 1]
        window.Render()
        window.GetRGBACharPixelData(*pixel_bounds, 0, color, 0)
        window.GetZbufferData(*pixel_bounds, depth)
        return vtk_to_numpy(color).reshape(*SIZE[::-1], 4)[::-1], vtk_to_numpy(depth)

    return draw


PEERS = {"pyrender": build_pyrender, "pygfx": build_pygfx, "panda3d": build_panda3d, "vtk": build_vtk}
