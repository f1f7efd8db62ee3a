"""Seeded random scenes with a random subset of the features that file formats may or may not hold."""

import numpy as np

import grove3d as g3

FAR_POSITION = np.array([6378137.123, -1234567.891, 4321.5])
TETRAHEDRON = np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)], float)
TRIANGLES = np.array([(0, 1, 2), (0, 3, 1), (0, 2, 3), (1, 3, 2)])
SHAPE_SPACING = 12
"""The distance between shapes, at which no two primitives can be mistaken for each other."""


class RandomSceneBuilder:
    def __init__(self, seed):
        self.rng, self.name_count = np.random.default_rng(seed), 0
        self.is_physical, self.has_names = self.flip_coin(0.35), self.flip_coin()
        self.controller = g3.AnimationClip("Move") if self.flip_coin() else g3.AnimationController()

    def flip_coin(self, probability=0.5):
        return self.rng.random() < probability

    def make_name(self):
        self.name_count += 1
        return f"part_{self.name_count}_é" if self.has_names else ""

    def make_colors(self, *shape):
        return self.rng.uniform(0.2, 0.95, shape)

    def make_orientation(self):
        return g3.quaternion(self.rng.uniform(20, 160), self.rng.normal(size=3))

    def make_track(self, attribute, values, interpolation="linear"):
        return g3.AnimationTrack(g3.KeyframeSequence([0, 1], values, interpolation), attribute, self.controller)

    def make_geometry(self):
        positions = TETRAHEDRON + self.rng.uniform(-0.2, 0.2, (4, 3))
        primitive_type = self.rng.choice(["triangles", "lines", "points"], p=[0.86, 0.07, 0.07])
        indices = {"triangles": TRIANGLES, "lines": TRIANGLES[:3, :2], "points": np.arange(4)}[primitive_type]
        geometry = g3.Geometry(positions, **{primitive_type: indices})
        if self.flip_coin(0.25):
            geometry.colors = self.make_colors(4, 4 if self.flip_coin(0.3) else 3)
        elif primitive_type == "triangles" and self.flip_coin(0.2):
            geometry.face_colors = self.make_colors(4, 3)
        if primitive_type == "triangles" and self.flip_coin():
            geometry.normals = positions / np.linalg.norm(positions, axis=1, keepdims=True)
        if self.flip_coin(0.1):
            geometry.attributes = {"TEMPERATURE": self.rng.random((4, 1))}
        return geometry

    def make_appearance(self, geometry):
        texture, is_lit = None, geometry.triangles is not None and self.flip_coin(0.8)
        if geometry.triangles is not None and self.flip_coin(0.3):
            texture = g3.Texture2D(self.make_colors(2, 2, 3), origin=self.rng.choice(["top_left", "bottom_left"]))
            geometry.texcoords = self.rng.choice([0.25, 0.75], 2) + self.rng.uniform(-0.1, 0.1, (4, 2))
        color = (*self.make_colors(3), 0.6 if self.flip_coin(0.15) else 1)
        emissive = self.make_colors(3) * (is_lit and self.flip_coin(0.2))
        if self.is_physical:
            material = g3.PhysicalMaterial(
                base_color=color, emissive=emissive, base_color_map=texture, unlit=not is_lit
            )
            if is_lit and self.flip_coin():
                material.update(metallic=1, roughness=self.rng.uniform(0.4, 0.8))
            return g3.Appearance(material=material)
        if not is_lit:
            return g3.Appearance(color=color, texture=texture)
        material = g3.Material(diffuse=color, emissive=emissive)
        if self.flip_coin(0.3):
            material.update(specular=(0.5, 0.5, 0.5), shininess=self.rng.uniform(5, 100))
        return g3.Appearance(material=material, texture=texture)

    def make_skinned_group(self, geometry, appearance):
        elbow = g3.Group(translation=(0, 0.5, 0))
        elbow.add_track(self.make_track("orientation", [(0, 0, 0, 1), g3.quaternion(40, (1, 0, 1))], "slerp"))
        shoulder, mesh = g3.Group(elbow), g3.SkinnedMesh(geometry, appearance, name=self.make_name())
        group = g3.Group(shoulder, mesh)
        mesh.bind([shoulder, elbow]).update(skin=g3.Skin([(0, 1)] * 4, self.rng.uniform(0.1, 1, (4, 2))))
        elbow.rotate(20 * self.flip_coin(), (0, 1, 1))
        return group

    def make_shape(self):
        geometry = self.make_geometry()
        appearance, kind = self.make_appearance(geometry), self.rng.choice(4, p=[0.64, 0.12, 0.12, 0.12])
        if kind == 1:
            return self.make_skinned_group(geometry, appearance)
        if kind == 2:
            targets = [g3.MorphTarget(self.rng.uniform(-0.2, 0.2, (4, 3))) for _ in range(2)]
            tracks = [self.make_track("weights", [(0.5, 0), (1, 1)])] * int(self.flip_coin())
            return g3.MorphingMesh(
                geometry, appearance, targets=targets, weights=(0.5, 0), tracks=tracks, name=self.make_name()
            )
        shape = g3.Shape3D(geometry, appearance, name=self.make_name())
        if kind == 3:
            matrices = np.tile(np.eye(4), (2, 1, 1))
            matrices[1, 1, 3] = 3
            shape.instances = g3.Instances(matrices)
        return shape

    def make_branch(self, index):
        node = self.make_shape()
        if self.flip_coin(0.1):
            node.user_id = index + 7
        if self.flip_coin(0.1):
            node.user_object = {"label": "chair"} if self.flip_coin() else {5: b"chair"}
        if self.flip_coin(0.15):
            node.add_track(self.make_track("translation", [(0, 0, 0), self.rng.uniform(0.3, 0.6, 3)]))
        if self.flip_coin():
            scale = self.rng.uniform(0.7, 1.1, 3) * (-1 if self.flip_coin(0.3) else 1)
            node = g3.Group(node, orientation=self.make_orientation(), scale=scale, name=self.make_name())
        return (
            node.update(translation=(index * SHAPE_SPACING, 0, 0))
            if not node.tracks
            else g3.Group(node, translation=(index * SHAPE_SPACING, 0, 0))
        )

    def make_light(self):
        light_class = self.rng.choice([g3.AmbientLight, g3.DirectionalLight, g3.PointLight, g3.SpotLight])
        pose = {"translation": self.rng.uniform(3, 6, 3), "orientation": self.make_orientation()}
        return light_class(color=self.make_colors(3), name=self.make_name(), **pose)

    def build_world(self):
        content = g3.Group(*[self.make_branch(index) for index in range(self.rng.integers(1, 4))])
        if self.flip_coin(0.3):
            content.add(self.make_light())
        if self.flip_coin(0.3):
            pose = {"translation": self.rng.uniform(3, 6, 3), "orientation": self.make_orientation()}
            content.add(g3.Camera.perspective(self.rng.uniform(20, 80), name=self.make_name(), **pose))
        if self.flip_coin(0.2):
            content.translation = FAR_POSITION
        world = g3.World(content)
        if self.flip_coin(0.15):
            world.copyright = "© 2026 Example"
        if self.flip_coin(0.1):
            world.background = g3.Background(self.make_colors(3))
        return world


def make_random_scene(seed):
    return RandomSceneBuilder(seed).build_world()
