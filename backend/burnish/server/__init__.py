"""The backend process, which serves one client over ZeroMQ. See docs/protocol.md."""
