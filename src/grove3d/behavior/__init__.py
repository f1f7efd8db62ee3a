"""Java 3D-style behaviours: generator coroutines, their wake-up conditions, their scheduler, and interpolators."""
