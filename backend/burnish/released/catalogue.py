"""A public import path of DownloadRequest, which catalog.py defines."""

from burnish.catalog import DownloadRequest

__all__ = ["DownloadRequest"]
