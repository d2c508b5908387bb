"""A fake Hugging Face Hub on the loopback interface. Needs only the standard library."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REVISION = "0123456789" * 4
MAX_STALL_SECONDS = 20  # so that a client without a timeout fails its test instead of hanging


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), FakeHubHandler)
        self.files = {}  # by repository, then by file name
        self.gated = set()  # the repositories that require `token`
        self.token = None
        self.corrupted = set()  # the names of the files that are served with wrong contents
        self.stalled = set()  # the names of the files that get no response
        self.served = []  # (file name, offset of the first byte)
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.server_port}"

    def add_repository(self, repository, directory=None, **extra_files):
        paths = [path for path in directory.rglob("*") if path.is_file()] if directory else []
        files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
        self.files[repository] = files | extra_files

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # clients disconnect during a response


class FakeHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        repository, name = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/?]+)(?:/resolve/\w+/(.*)|.*)", self.path).groups()
        if (files := hub.files.get(repository)) is None:
            return self.send_body(404)
        if name is None:
            return self.send_body(200, json.dumps(_make_model_info(repository, files)).encode())
        if repository in hub.gated and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.send_body(403)
        if name in hub.stalled:
            hub.closed.wait(MAX_STALL_SECONDS)
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        hub.served.append((name, offset))
        contents = files[name][::-1] if name in hub.corrupted else files[name]
        content_range = f"bytes {offset}-{len(contents) - 1}/{len(contents)}"
        return self.send_body(206 if offset else 200, contents[offset:], content_range)

    def send_body(self, status, body=b"", content_range=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 206:
            self.send_header("Content-Range", content_range)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _make_model_info(repository, files):
    siblings = [
        {
            "rfilename": name,
            "size": len(contents),
            "lfs": {"size": len(contents), "sha256": hashlib.sha256(contents).hexdigest(), "pointerSize": 1},
        }
        for name, contents in files.items()
    ]
    return {"id": repository, "sha": REVISION, "siblings": siblings, "cardData": {"license": "cc-by-nc-4.0"}}
