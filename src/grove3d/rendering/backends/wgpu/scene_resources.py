"""SceneResources: the device buffers, textures and draw states of one scene, which are freed with the scene."""

import weakref
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from grove3d.appearance.appearance import Winding
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey
from grove3d.rendering.backends.common.batch_records import build_state_record, pack_bound_texture
from grove3d.rendering.backends.wgpu import textures
from grove3d.rendering.backends.wgpu.buffer_allocator import BufferAllocation, BufferAllocator
from grove3d.rendering.backends.wgpu.device import GrowableBuffer, get_device
from grove3d.rendering.backends.wgpu.fragment_lists import pack_output_merger_state
from grove3d.rendering.backends.wgpu.pipelines import RenderPipeline, get_scene_layout, get_texture_array_layout
from grove3d.rendering.backends.wgpu.records import INLINE_UNIFORM_COUNT, UNIFORM_BUFFER_BYTES, MaterialHeader
from grove3d.rendering.backends.wgpu.shader_key import MaterialLayout, ShaderKey
from grove3d.rendering.drawlist.draw_list import DrawListSnapshot
from grove3d.rendering.materials.pipeline_state import PipelineState, RasterState
from grove3d.shading.features import ShaderFeatures

_MAX_TEXTURE_ARRAYS = 12
"""The limit for one shader; every device allows 16 textures and samplers. Further textures are sampled in software."""
_SCENE_RESOURCES = CacheKey["SceneResources"]()


class DrawState:
    """The shader key, raster state and texture bindings that all batches of one draw call share."""

    def __init__(
        self, index: int, shader_key: ShaderKey, raster_state: RasterState, texture_arrays: tuple[Any, ...]
    ) -> None:
        self.index, self.shader_key, self.raster_state = index, shader_key, raster_state
        self._texture_arrays = texture_arrays
        self.pipelines: dict[object, RenderPipeline] = {}
        self._cached_bind_group: tuple[list[Any], Any] | None = None

    def get_bind_group(self) -> Any:
        resources = [
            resource for texture_array, sampler in self._texture_arrays for resource in (texture_array.view, sampler)
        ]
        if self._cached_bind_group is None or self._cached_bind_group[0] != resources:
            layout = get_texture_array_layout(len(self._texture_arrays))
            self._cached_bind_group = resources, get_device().create_bind_group(layout, *resources)
        return self._cached_bind_group[1]


class _UploadedMaterial(NamedTuple):
    """A material's data on the device, a host copy of the uniforms that instances inline, and its draw state."""

    allocation: BufferAllocation
    inline_uniforms: NDArray
    draw_state: DrawState


class SceneResources:
    def __init__(self) -> None:
        self.allocator, self.texture_arrays = BufferAllocator(), textures.TextureArrayPool()
        self.instances = GrowableBuffer("the instance buffer", "STORAGE|VERTEX|COPY_DST")
        self.commands, self.refinement_commands = (
            GrowableBuffer("the indirect command buffer", "INDIRECT|COPY_DST") for _ in range(2)
        )
        self.uniform_buffer = get_device().create_buffer(UNIFORM_BUFFER_BYTES, "UNIFORM|COPY_DST")
        self.draw_states: weakref.WeakValueDictionary[int, DrawState] = weakref.WeakValueDictionary()
        self._draw_states_by_key: weakref.WeakValueDictionary[object, DrawState] = weakref.WeakValueDictionary()
        self._materials: weakref.WeakKeyDictionary[PipelineState, dict[ShaderFeatures | None, _UploadedMaterial]] = (
            weakref.WeakKeyDictionary()
        )
        self._index_counter, self._cached_bind_group = count(), ([None], None)

    @staticmethod
    def get_or_create(snapshot: DrawListSnapshot) -> "SceneResources":
        return snapshot.cache.get_or_build(_SCENE_RESOURCES, SceneResources, (get_device(),))

    def get_bind_group(self) -> Any:
        if self._cached_bind_group[0] != (buffers := [self.instances.buffer, self.allocator.buffer]):
            pages = self.allocator.get_page_bindings()
            resources = self.uniform_buffer, buffers[0], *pages
            self._cached_bind_group = buffers, get_device().create_bind_group(get_scene_layout(len(pages)), *resources)
        return self._cached_bind_group[1]

    def get_material(self, pipeline_state: PipelineState, aov_features: ShaderFeatures | None) -> _UploadedMaterial:
        """Return the uploaded material for `pipeline_state` and `aov_features`, uploading it on first use."""
        variants = self._materials.setdefault(pipeline_state, {})
        if aov_features not in variants:
            variants[aov_features] = self._upload_material(pipeline_state, aov_features)
        return variants[aov_features]

    def _upload_material(self, pipeline_state: PipelineState, aov_features: ShaderFeatures | None) -> _UploadedMaterial:
        state, array_bindings = pipeline_state.raster_state, dict[str, tuple[textures.TextureArray, Any]]()
        locations: list[BufferAllocation | textures.TextureArrayLayer] = []
        for name, binding in pipeline_state.textures.items():
            texels, sampler_state = pack_bound_texture(binding), binding.sampler_state
            if (
                name != "depth"
                and len(array_bindings) < _MAX_TEXTURE_ARRAYS
                and textures.can_use_hardware_sampler(sampler_state, texels)
            ):
                locations.append(layer := self.texture_arrays.get_layer(texels, sampler_state.encoding))
                array_bindings[name] = layer.texture_array, textures.create_sampler(sampler_state)
            else:
                locations.append(textures.upload_to_buffer(self.allocator, texels))
        header = state.primitive_size, *state.polygon_offset, *pack_output_merger_state(state)
        texture_locations = [
            location.address if isinstance(location, BufferAllocation) else location.index for location in locations
        ]
        uniforms = [value for values in pipeline_state.uniforms.values() for value in values]
        with np.errstate(over="ignore"):
            sections = (
                np.array([header], MaterialHeader.dtype),
                np.array(texture_locations, np.int32),
                np.array(uniforms, np.float32),
            )
        allocation = self.allocator.upload(np.concatenate([section.view(np.uint32) for section in sections]))
        allocation.keep_alive += locations

        sizes = tuple([(name, len(values)) for name, values in pipeline_state.uniforms.items()])
        cull = int(build_state_record(state, False)[0].cull_sign) * state.outline
        layout = MaterialLayout(tuple(pipeline_state.textures), tuple(array_bindings), sizes)
        shader_key = ShaderKey(
            pipeline_state.features, layout, aov_features, any(state.polygon_offset), state.lift_outline, cull
        )
        fixed_function_state = state._replace(
            primitive_size=0.0, polygon_offset=(0.0, 0.0), winding=Winding.CCW, mirror_flips_faces=False
        )
        key = shader_key, fixed_function_state, tuple(array_bindings.values())
        if (draw_state := self._draw_states_by_key.get(key)) is None:
            draw_state = self._draw_states_by_key[key] = DrawState(next(self._index_counter) % 2**29, *key)
            self.draw_states[draw_state.index] = draw_state
        return _UploadedMaterial(allocation, np.resize(sections[-1], INLINE_UNIFORM_COUNT), draw_state)
