import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.tiny_model import HOSTED_PREFIX, choose_tiny_model
from support import tiny

HOSTED = f"{HOSTED_PREFIX}plum"
COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files` as one repository. With `server.refusal` set, it serves only those who sign in."""

    def do_GET(self):
        files, name = self.server.files, self.path.rpartition("/")[2]
        self.server.credentials.append(self.headers.get("Authorization"))
        if "/tree/" in self.path:
            listed = [
                {"type": "file", "path": n, "size": len(files[n]), "oid": hashlib.sha1(files[n]).hexdigest()}
                for n in files
            ]
            body = json.dumps(listed).encode()
        elif self.path.startswith("/api/models/"):
            body = json.dumps({"id": HOSTED, "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}).encode()
        else:
            body = files.get(name, b"")
        self.send_response(200 if self.headers.get("Authorization") else self.server.refusal or 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def twin():
    return tiny.checkpoint("idefics3")


@pytest.fixture
def hub(twin, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files = {file.name: file.read_bytes() for file in twin.iterdir() if file.is_file()}
    server.refusal, server.credentials = None, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password made-up\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HF_TOKEN", "made-up-token")
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    yield server
    server.shutdown()
    server.server_close()


def test_local_twin_is_enough_unless_hosting_is_required(twin, out):
    chosen = choose_tiny_model(ModelFiles(twin), twin, out)
    assert (chosen.passed, chosen.folder, chosen.hosted_id) == (True, twin, "")
    assert "incomplete" in choose_tiny_model(ModelFiles(twin), twin, out, require_hosted=True).problems[0]
    assert not choose_tiny_model(ModelFiles(twin), None, out).passed


@pytest.mark.parametrize("model_id", ["someone/tiny-random-plum", f"{HOSTED_PREFIX}a/../b"])
def test_other_ids_are_refused(model_id, twin, out):
    with pytest.raises(BadInput, match="tiny_model_id"):
        choose_tiny_model(ModelFiles(twin), twin, out, hosted_id=model_id)


def test_public_model_is_used_and_its_download_cannot_hide_a_later_refusal(hub, twin, out):
    chosen = choose_tiny_model(ModelFiles(twin), None, out, hosted_id=HOSTED)
    assert (chosen.problems, chosen.hosted_id) == ((), HOSTED)
    assert (chosen.folder / "model.safetensors").read_bytes() == hub.files["model.safetensors"]
    (chosen.folder / "NOTES.txt").write_text("mine")
    assert choose_tiny_model(ModelFiles(twin), None, out, hosted_id=HOSTED).passed
    assert [path.name for path in out.glob("hosted/*.kept-*/*")] == ["NOTES.txt"]
    for hub.refusal in (401, 403, 404):
        chosen = choose_tiny_model(ModelFiles(twin), twin, out, hosted_id=HOSTED)
        assert (chosen.passed, chosen.hosted_id) == (False, "")
        assert f"HTTP {hub.refusal}" in chosen.problems[0]
    assert set(hub.credentials) == {None}


def test_other_architecture_is_a_blocker(hub, twin, out):
    hub.files["config.json"] = b'{"model_type": "llava"}'
    assert "another architecture" in choose_tiny_model(ModelFiles(twin), twin, out, hosted_id=HOSTED).problems[0]


def test_model_that_does_not_generate_is_a_blocker(hub, twin, out):
    hub.files["model.safetensors"] = hub.files["model.safetensors"][:100]
    assert "does not generate" in choose_tiny_model(ModelFiles(twin), twin, out, hosted_id=HOSTED).problems[0]
