"""Keyframe animation: sequences, the tracks that bind them to attributes, and the controllers that time them."""
