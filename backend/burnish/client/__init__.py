"""Starts the backend process and talks to it. Light to import: Blender uses it too. See docs/protocol.md."""

from burnish.client.client import Client, Job, serve_command

__all__ = ["Client", "Job", "serve_command"]
