"""A stand-in for figshare and the Human Protein Atlas, in the layout of a mirror: /HOST/PATH."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = urlsplit(self.path).path  # a proxy gets the whole address
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((self.path, start))
        if path in server.redirects:
            return self.answer(302, {"Location": server.redirects[path]})
        if path not in server.files:
            return self.answer(404)
        if server.status:
            return self.answer(server.status, {"Content-Type": "text/html"})

        start = start if server.knows_ranges else 0
        content = server.files[path][start:]
        self.answer(206 if start else 200, {"Content-Length": len(content), "Last-Modified": server.modified})
        n_bytes = server.breaks.pop(0) if server.breaks and "/api." not in path else None
        with suppress(ConnectionError):
            self.wfile.write(content[:n_bytes])
        if n_bytes:
            server.may_hang_up.wait()
        return None

    def answer(self, status, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Publisher(ThreadingHTTPServer):
    """`breaks` has the numbers of bytes after which the next transfers end."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files, self.redirects, self.requests, self.breaks = {}, {}, [], []
        self.status, self.knows_ranges, self.modified = None, True, "Mon, 19 Jun 2023 08:00:00 GMT"
        self.may_hang_up = threading.Event()
        self.may_hang_up.set()

    def add_to_figshare(self, article, file_id, name, content):
        """Its API describes the file, and its host of downloads redirects to a signed address on S3."""
        details = {"id": file_id, "name": name, "size": len(content), "is_link_only": False, "supplied_md5": ""}
        details["computed_md5"] = hashlib.md5(content).hexdigest()
        details["download_url"] = f"https://ndownloader.figshare.com/files/{file_id}"
        self.files[f"/api.figshare.com/v2/articles/{article}/files/{file_id}"] = json.dumps(details).encode()
        self.redirects[f"/ndownloader.figshare.com/files/{file_id}"] = f"/s3/{file_id}?X-Amz-Signature=secret"
        self.files[f"/s3/{file_id}"] = content

    def starts(self, file_id):
        """The first byte of each transfer of a file of figshare."""
        return [start for path, start in self.requests if path.startswith(f"/s3/{file_id}")]


@contextmanager
def publishing():
    with Publisher() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.may_hang_up.set()
        server.shutdown()
