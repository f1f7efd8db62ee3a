"""World: the root of a scene."""

from grove3d.core.attribute_types import Flag, NonOwning, Nullable, Ref, TupleOf
from grove3d.core.attributes import Text
from grove3d.scene.background import Background
from grove3d.scene.camera import Camera
from grove3d.scene.node import Group


class World(Group):
    """A group with a `background` and an `active_camera`. It may be a child, but only the root's two are used.

    - `background`: if None, frames are transparent where nothing is drawn.
    - `active_clip`: the name of the clip that `animate` plays in this world by default, even if it is a child. None
      uses that of an ancestor World, or else the first clip.
    - `auto_align`: end this world's `animate` with `align(active_camera)`, as an M3G application does each frame.
    - `copyright`: the model's copyright notice, which glTF files store.
    - `other_scenes`: the remaining scenes of a glTF file. They are saved with this world, but not drawn or searched.
    - `variant_names`: the model's material variants in the order of its file, including those that change no shape.
    """

    background = Nullable(Ref(Background, factory=Background))
    active_camera = Nullable(Ref(Camera))
    active_clip = Nullable(Ref(str))
    auto_align = Flag(False)
    copyright = Text("", capability=None)
    other_scenes = NonOwning(TupleOf(Ref(Group)), (), capability=None)
    variant_names = TupleOf(Ref(str), capability=None)

    def _repr_png_(self) -> bytes | None:
        """Return a PNG rendering, for display in a notebook."""
        from grove3d.rendering.preview.default_scene import render

        return render(self, size=(640, 480), outputs=("color",))._repr_png_()
