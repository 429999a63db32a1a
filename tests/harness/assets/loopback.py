"""An HTTP server on this machine whose replies can fail, stall or be cut short."""

import select
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Loopback(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.extra_headers, self.requests = {}, {}, []
        self.faults = defaultdict(list)
        """By path, what goes wrong with each of the next requests."""
        self.closing, self.stalled = threading.Event(), None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def is_stalling(self):
        """Until the client hangs up, which makes its socket readable."""
        return bool(self.stalled) and not select.select([self.stalled], [], [], 0)[0]

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append(path)
        fault = server.faults[path].pop(0) if server.faults[path] else None
        if fault == "stall":
            server.stalled = self.connection
            server.closing.wait()
            return
        if fault == "fail" or path not in server.files:
            self.send_error(503 if fault else 404)
            return
        body = server.files[path]
        self.send_response(200)
        for name, value in server.extra_headers.get(path, {}).items():
            self.send_header(name, value)
        if fault != "cut silently":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: body.rindex(b"\n", 0, len(body) // 2)] if fault else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
