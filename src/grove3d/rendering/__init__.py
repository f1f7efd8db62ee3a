"""Rendering: the incrementally updated draw list, and the back ends that turn it into images."""
