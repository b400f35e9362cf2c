"""An HTTP server on loopback, with the ranges of a file host and the headers of the Hub."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), FileHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # URL path: content
        self.byte_limits = []  # for each next response, the body bytes sent before disconnecting
        self.supports_ranges = True
        self.sent_offsets = []  # the first offset of each body

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class FileHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_file_headers()

    def do_GET(self):
        if response := self.send_file_headers():
            content, offset = response
            limit = self.server.byte_limits.pop(0) if self.server.byte_limits else None
            self.server.sent_offsets.append(offset)
            self.wfile.write(content[offset:][:limit])

    def send_file_headers(self):
        """Return the content and the offset at which the body starts, or None after an error."""
        if (content := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        digest, offset = hashlib.sha1(content).hexdigest(), 0
        if self.server.supports_ranges and self.headers["If-Range"] == f'"{digest}"':
            offset = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        self.send_response(206 if offset else 200)
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", len(content) - offset)
        self.send_header("ETag", f'"{digest}"')
        self.send_header("X-Repo-Commit", digest)
        self.end_headers()
        return content, offset

    def log_message(self, *_):
        pass
