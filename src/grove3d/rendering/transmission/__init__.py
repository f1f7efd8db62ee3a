"""Transmission: renders what lies behind glass into textures that its shader refracts."""
