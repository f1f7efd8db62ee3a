"""The back ends that turn a draw list into an image: CPU rasteriser, WebGPU and SVG."""
