"""A W&B server on loopback that answers, stalls or fails, and keeps what it is sent."""

import gzip
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import unquote


class Server(ThreadingHTTPServer):
    """`state` is "answers", "stalls" or "fails". With `after_start`, it answers until a run has started."""

    request_queue_size = 64

    def __init__(self, state="answers", after_start=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.state, self.after_start, self.closing = state, after_start, Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.config, self.history, self.files = {}, {}, [], {}
        self.keys, self.exits, self.committed = set(), [], []
        Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that gives up closes its socket."""

    def upload(self, name):
        return f"{self.url}/upload/{name}"

    def graphql(self, query, variables):
        arguments = variables.get("input") or variables
        project = {"name": "project", "entity": {"name": "me"}}
        if "upsertBucket" in query:
            name = arguments.get("name") or arguments["id"]
            self.runs[name] = self.runs.get(name) or arguments.get("displayName")
            self.config |= json.loads(arguments.get("config") or "{}")
            bucket = {"id": name, "name": name, "displayName": self.runs[name], "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": self.upload(name)} for name in arguments["files"]]
            return {"createRunFiles": {"runID": arguments["run"], "uploadHeaders": [], "files": files}}
        if "createArtifactManifest" in query:
            file = {"id": "file", "uploadUrl": self.upload("manifest"), "uploadHeaders": []}
            return {"createArtifactManifest": {"artifactManifest": {"id": "manifest", "file": file}}}
        if "createArtifactFiles" in query:
            specs = variables.get("artifactFiles") or arguments["artifactFiles"]
            nodes = [
                {"uploadUrl": self.upload(f"{spec['artifactID']}/{spec['name']}"), "artifact": {"id": "artifact"}}
                for spec in specs
            ]
            return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}
        if "createArtifact(" in query:
            return {"createArtifact": {"artifact": {"id": arguments["artifactTypeName"], "state": "PENDING"}}}
        if "commitArtifact" in query:
            self.committed.append(arguments["artifactID"])
            return {"commitArtifact": {"artifact": {"id": arguments["artifactID"], "digest": ""}}}
        if re.search(r"\bviewer\b", query):
            return {"viewer": {"id": "me", "entity": "me", "username": "me", "teams": {"edges": []}}}
        return {"project": None} if re.search(r"\bproject\(", query) else {}

    def stream(self, sent):
        self.history += map(json.loads, sent.get("files", {}).get("wandb-history.jsonl", {}).get("content", []))
        if sent.get("complete"):
            self.exits.append(sent["exitcode"])


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        state, answer = "answers" if server.after_start and not server.runs else server.state, {}
        if state == "stalls":
            server.closing.wait()
        if state != "answers":
            return self.send_error(503)
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        server.keys.add(self.headers.get("Authorization"))
        if self.path.startswith("/upload/"):
            server.files[unquote(self.path.removeprefix("/upload/"))] = body
        elif self.path.endswith("/file_stream"):
            server.stream(json.loads(body))
        elif self.path == "/graphql":
            sent = json.loads(body)
            answer = {"data": server.graphql(sent["query"], sent.get("variables") or {})}
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_GET = do_POST
