"""An arm with skinning at the elbow and wrist, and a morph target for the biceps. Writes skinned_arm.png."""

import numpy as np
from PIL import Image

import grove3d as g3

# Stretch a sphere into a limb from x = 0 to 5 that tapers towards the hand.
sphere = g3.sphere(1, segments=32, rings=96)
axial_position = 5 * np.arccos(np.clip(-sphere.positions[:, 1], -1, 1)) / np.pi
radial_direction = sphere.positions[:, [2, 0]] / np.maximum(np.hypot(*sphere.positions[:, [2, 0]].T), 1e-6)[:, None]
radius = (0.45 - 0.04 * axial_position) * np.maximum(1 - abs(axial_position / 2.5 - 1) ** 8, 0) ** 0.5
limb = g3.Geometry(np.column_stack([axial_position, radius[:, None] * radial_direction]), sphere.triangles)
limb.normals = np.column_stack([(axial_position / 2.5 - 1) ** 15, radial_direction])

# Each vertex is weighted to the shoulder, elbow and wrist. The weights blend linearly near each joint.
elbow_blend, wrist_blend = np.clip((axial_position - 1.5) / 1.4, 0, 1), np.clip((axial_position - 3.7) / 0.8, 0, 1)
weights = np.column_stack([1 - elbow_blend, elbow_blend - wrist_blend, wrist_blend])
skin = g3.Skin(np.tile([0, 1, 2], (len(axial_position), 1)), weights)
wrist = g3.Group(translation=(1.9, 0, 0))
elbow = g3.Group(wrist, translation=(2.2, 0, 0))
shoulder = g3.Group(elbow)

biceps_offset = 0.3 * np.exp(-(((axial_position - 1.1) / 0.5) ** 2)) * np.maximum(radial_direction[:, 0], 0) ** 2
arm = g3.SkinnedMesh(
    limb,
    g3.Appearance(material=g3.Material(diffuse=(0.9, 0.62, 0.45), specular=(0.2, 0.2, 0.2))),
    skin=skin,
    joints=[shoulder, elbow, wrist],
    skeleton=shoulder,
    targets=[g3.MorphTarget(np.outer(biceps_offset, (0, 1, 0)))],
)

flex_clip = g3.AnimationClip("Flex")
for joint, angle in ((elbow, 95), (wrist, 55)):
    rotation_keys = g3.KeyframeSequence([0, 1], [g3.quaternion(0, (0, 0, 1)), g3.quaternion(angle, (0, 0, 1))], "squad")
    joint.add_track(g3.AnimationTrack(rotation_keys, "orientation", flex_clip))
arm.add_track(g3.AnimationTrack(g3.KeyframeSequence([0, 1], [0, 1], "spline"), "weights", flex_clip))

world = g3.World(arm, g3.DirectionalLight(direction=(1, -2, -3)), g3.AmbientLight(intensity=0.3))
world.background = g3.Background(color=(0.12, 0.13, 0.17))
camera = g3.Camera.orthographic(height=4.4, translation=(2.5, 1.2, 10))
renderer = g3.Renderer(320, 256)
images = [renderer.render(world.animate(t), camera).color for t in np.linspace(0, g3.duration(world), 4)]
Image.fromarray(np.hstack(images)).save("skinned_arm.png")
