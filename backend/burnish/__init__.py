"""PBR textures for a mesh, from a reference image."""

from burnish.api.generation import clear_cache, generate
from burnish.api.relighting import relight
from burnish.batch.api import generate_batch
from burnish.errors import BackendError, BurnishError, Cancelled, InputError
from burnish.job import LumiTex
from burnish.scene import View

__all__ = [
    "BackendError",
    "BurnishError",
    "Cancelled",
    "InputError",
    "LumiTex",
    "View",
    "clear_cache",
    "generate",
    "generate_batch",
    "relight",
]
