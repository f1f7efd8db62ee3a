"""Grove3D: a 3D scene-graph engine that renders on the CPU. Use it as `import grove3d as g3`.

Public names are imported lazily on first use, so importing the package loads no submodule.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
