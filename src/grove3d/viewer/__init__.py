"""The interactive viewer. `Viewer` holds the state and controls; `Window` and `Widget` are its two front ends."""
