"""An HTTPS proxy on loopback that forwards nothing. It terminates TLS, and serves package indexes from directories."""

import ssl
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


class MockProxy(ThreadingHTTPServer):
    """The index at https://HOST/PATH lists the wheels in `root`/HOST/PATH."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.root = root
        self.certificate = root / "proxy.pem"
        key = root / "proxy.key"
        root.mkdir(parents=True, exist_ok=True)
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=proxy"
        command += " -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:pypi.org,DNS:download.pytorch.org"
        subprocess.run([*command.split(), "-out", self.certificate, "-keyout", key], check=True, capture_output=True)
        self.tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls_context.load_cert_chain(self.certificate, key)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass  # a client that rejects the certificate


class ProxyHandler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls_context.wrap_socket(self.connection.dup(), server_side=True) as connection:
            ProxyHandler(connection, self.client_address, self.server)

    def do_GET(self):
        path = self.server.root / self.headers["Host"] / unquote(self.path).strip("/")
        if path.suffix == ".whl":
            body = path.read_bytes()
        elif path.suffix == ".metadata":
            body = next(zipfile.Path(path.with_suffix("")).glob("*.dist-info/METADATA")).read_bytes()
        else:
            names = [wheel.name for wheel in path.parent.glob(f"{path.name.replace('-', '_')}-*.whl")]
            body = "".join(
                f'<a href="../{quote(name)}" data-core-metadata="true">{name}</a>' for name in names
            ).encode()
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
