"""The wgpu back end: Vulkan, Metal or Direct3D 12."""
