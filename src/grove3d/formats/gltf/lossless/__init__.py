"""The GROVE3D_scene extension: serialises scene objects alongside the baked glTF. docs/gltf.md specifies it."""
