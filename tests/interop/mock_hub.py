"""As much of the Hugging Face Hub as its clients need to download a model, on the loopback interface."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROUTE = re.compile(r"(?:/api/models)?/(org/[^/]+)(?:/(revision|tree|resolve)/([^/]+)(?:/(.+))?)?")


def sha1(content: bytes) -> str:
    return hashlib.sha1(content).hexdigest()


class MockHub(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions: dict[tuple[str, str], tuple[str, dict[str, bytes]]] = {}
        self.refusing = False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, name: str, folder: Path, revision: str = "main") -> str:
        """Returns the commit."""
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        commit = sha1(str(folder).encode())
        self.revisions[name, revision] = self.revisions[name, commit] = commit, files
        return commit

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    server: MockHub

    def log_message(self, *_: object) -> None:
        pass

    def answer(self, code: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response(code)
        for key, value in ((headers or {}) | {"Content-Length": str(len(body))}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self) -> None:
        route = ROUTE.fullmatch(urlsplit(self.path).path)
        if self.server.refusing or not route:
            return self.answer(403)
        name, kind, revision, file = (unquote(part or "") for part in route.groups())
        if (name, revision or "main") not in self.server.revisions:
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        commit, files = self.server.revisions[name, revision or "main"]
        if kind == "tree":
            tree = [dict(type="file", path=path, size=len(data), oid=sha1(data)) for path, data in files.items()]
            return self.answer(200, json.dumps(tree).encode())
        if kind != "resolve":
            info = dict(id=name, sha=commit, siblings=[dict(rfilename=path) for path in files])
            return self.answer(200, json.dumps(info).encode())
        if file not in files:
            return self.answer(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self.answer(200, files[file], {"X-Repo-Commit": commit, "ETag": f'"{sha1(files[file])}"'})

    do_HEAD = do_GET
