"""A server on this machine that answers as the Hub does, from folders, and records what is downloaded."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


def _commit(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path = self.path.partition("?")[0].strip("/")
        owner, name, *rest = path.removeprefix("api/models/").split("/")
        repo = f"{owner}/{name}"
        branches = {"main": self.server.repos.get(repo), **self.server.revisions}
        asked = unquote(rest[1]) if rest else "main"  # after revision/ or resolve/
        revision = next((name for name in branches if asked in (name, _commit(name))), "")
        folder, commit = branches.get(revision), _commit(revision)
        if self.server.failure:
            self._reply(self.server.failure, b"", {})
        elif repo not in self.server.repos:
            self._reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif folder is None:
            self._reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif path.startswith("api/"):
            files = [{"rfilename": file.relative_to(folder).as_posix()} for file in folder.rglob("*") if file.is_file()]
            self._reply(200, json.dumps({"id": repo, "sha": commit, "siblings": files}).encode(), {})
        elif repo in self.server.gated:
            self._reply(401, b"", {"X-Error-Code": "GatedRepo"})
        else:
            file = "/".join(rest[2:])  # after resolve/REVISION
            content = (folder / file).read_bytes()
            self.server.downloaded.add(file)
            self._reply(200, content, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()})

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
    """Yields the server: fill `.repos` (id to folder), `.revisions` (name to folder) and `.gated`, or set `.failure`
    to a status; read `.url` and `.downloaded`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.repos, server.gated, server.downloaded = {}, set(), set()
        server.revisions, server.failure = {}, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
