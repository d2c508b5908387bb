"""The files of `burnish relight`."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from torch import Tensor

from burnish.imaging import to_srgb, to_uint8
from burnish.io.atomic_write import ResultDirectory
from burnish.io.images import encode_exr, encode_png
from burnish.io.images.conversion import to_srgb_bytes, unpremultiply_alpha
from burnish.io.source import format_names
from burnish.io.splat_ply import describe_origin, encode_splats
from burnish.relighting.offline_render import OfflineRender
from burnish.scene import PASSES

PLY_FILENAME = "gaussians.ply"
OUTPUT_NAME = re.compile(rf"\d{{3,}}(_({'|'.join(PASSES)}))?\.(png|exr)|{re.escape(PLY_FILENAME)}")


class FrameWriter:
    def __init__(self, directory: ResultDirectory, file_format: str, passes: bool, ply: bool) -> None:
        self._directory = directory
        self._format = file_format
        self._passes = passes
        self._ply = ply

    def check_names(self, frame_count: int) -> None:
        """Raises InputError if a file would be replaced that must not be."""
        pass_names = ["lit", *PASSES] if self._passes else ["lit"]
        self._directory.check_names(self._format_name(*pair) for pair in product(range(frame_count), pass_names))
        self._directory.check_names([PLY_FILENAME] if self._ply else [])

    def write_files(self, render: OfflineRender) -> tuple[list[Path], list[str]]:
        """Returns the paths, and notes on them."""
        paths = self._directory.write_results(self._encode_files(render))
        surface = render.renderer.surface
        notes = list(describe_origin(surface.center, surface.radius)) if self._ply else []
        directory = paths[0].parent
        other_names = {path.name for path in directory.iterdir()} - {path.name for path in paths}
        if stale_names := sorted(filter(OUTPUT_NAME.fullmatch, other_names)):
            notes.append(f"{directory} still holds files of an earlier run: {format_names(stale_names)}.")
        return paths, notes

    def _encode_files(self, render: OfflineRender) -> Iterator[tuple[str, bytes]]:
        for index, frame in enumerate(render.iterate_frames(self._passes)):
            for pass_name, image in frame.items():
                yield self._format_name(index, pass_name), self._encode_image(image, pass_name)
        if self._ply:
            splats, radiance = render.shade_all_gaussians()
            yield PLY_FILENAME, encode_splats(splats, to_srgb(radiance).cpu().numpy())

    def _format_name(self, index: int, pass_name: str) -> str:
        return f"{index:03}.{self._format}" if pass_name == "lit" else f"{index:03}_{pass_name}.{self._format}"

    def _encode_image(self, image: Tensor, pass_name: str) -> bytes:
        """image: [H, W, 4] linear, premultiplied. A PNG has straight alpha, and is sRGB only for the color passes."""
        if self._format == "exr":
            return encode_exr(image.cpu().numpy())
        straight = unpremultiply_alpha(image)
        is_color = pass_name in ("lit", "base_color")
        return encode_png(to_srgb_bytes(straight) if is_color else to_uint8(straight).cpu().numpy())
