"""Composites a mesh onto the chessboard in a photo, using the calibrated camera. Writes photo_overlay.png."""

import numpy as np

import grove3d as g3

# Intrinsics and pose as from cv2.calibrateCamera and cv2.solvePnP. The board has unit squares at z = 0; -Z is up.
size, K = (640, 480), np.array([[610.0, 0, 322.4], [0, 605.0, 236.8], [0, 0, 1]])
rvec, tvec = np.array([-0.95, 0.3, 0.35]), np.array([-2.6, -2.2, 13.0])
camera = g3.Camera.from_opencv(K, rvec, tvec, size)

# Synthesise the photo: intersect each pixel's ray with the board's plane.
x, y = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
rays = camera.unproject(np.dstack([x, y, np.ones_like(x)]), size) - camera.translation
squares = np.floor(camera.translation[:2] - rays[..., :2] * camera.translation[2] / rays[..., 2:])
on_board = ((squares >= 0) & (squares < (8, 6))).all(axis=2, keepdims=True)
photo = np.where(on_board, 40 + 190 * (squares.sum(axis=2, keepdims=True) % 2), (150, 120, 90)).astype(np.uint8)

gold = g3.Appearance(material=g3.Material(diffuse=(0.95, 0.7, 0.2)))
cone = g3.Shape3D(g3.cone(radius=1, height=3), gold, translation=(4, 3, -1.5)).rotate(-90, (1, 0, 0))
g3.render(cone, camera, size=size, background=photo).save("photo_overlay.png")
print("The tip is at the pixel", camera.project((4, 3, -3), size)[:2].round(2))
