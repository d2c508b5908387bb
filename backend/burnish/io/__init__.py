"""Reads and writes meshes, images and results."""

from burnish.io.asset import Asset, read_asset
from burnish.io.atomic_write import check_output
from burnish.io.result_writer import check_result, write_result

__all__ = ["Asset", "check_output", "check_result", "read_asset", "write_result"]
