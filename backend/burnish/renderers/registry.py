"""The renderers, and which one a request chooses. Light to import: Blender uses it too."""

import msgspec

from burnish.plugin import Registry, RendererSpec
from burnish.scene import BakeRequest, PreviewRequest

RENDERERS: Registry[RendererSpec] = Registry("a renderer")
RENDERERS.register("burnish.renderers.physical.spec:SPEC")
RENDERERS.register("burnish.renderers.relittrellis.spec:SPEC")


def get_renderer_settings(request: BakeRequest | PreviewRequest) -> msgspec.Struct:
    """Their type identifies the renderer."""
    return request.relittrellis or RENDERERS.get_spec(request.renderer).parse_settings(request.renderer_settings)
