"""A server on this machine that answers as the Hub does, from folders, and records what is downloaded."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path = self.path.partition("?")[0].strip("/")
        owner, name, *rest = path.removeprefix("api/models/").split("/")
        repo = f"{owner}/{name}"
        folder = self.server.repos.get(repo)
        if folder is None:
            self._reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif path.startswith("api/"):
            files = [{"rfilename": file.relative_to(folder).as_posix()} for file in folder.rglob("*") if file.is_file()]
            self._reply(200, json.dumps({"id": repo, "sha": COMMIT, "siblings": files}).encode(), {})
        elif repo in self.server.gated:
            self._reply(401, b"", {"X-Error-Code": "GatedRepo"})
        else:
            file = "/".join(rest[2:])  # after resolve/REVISION
            content = (folder / file).read_bytes()
            self.server.downloaded.add(file)
            self._reply(200, content, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(content).hexdigest()})

    def _reply(self, status, content, headers):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": str(len(content))}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def local_hub():
    """Yields the server: fill `.repos` (id to folder) and `.gated`; read `.url` and `.downloaded`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.repos, server.gated, server.downloaded = {}, set(), set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
