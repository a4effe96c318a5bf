"""Enough of W&B's server, on loopback, for the real client to create, resume, list and upload runs."""

import gzip
import json
import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ENTITY = "someone"


@dataclass
class Stored:
    fields: dict = field(default_factory=dict)
    history: list = field(default_factory=list)  # every line received, so that a duplicate shows
    summary: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    state: str = "running"

    @property
    def steps(self):
        return [row["_step"] for row in self.history]


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.projects = defaultdict(dict)
        self.requests = []
        self.listed = []  # the runs that it was asked to describe
        self.deleted = {}  # id: the HTTP status that refuses it
        self.fault = lambda path, body: None  # an HTTP status, or "hang"

    def handle_error(self, request, client_address):
        pass  # clients are killed in mid-request

    def runs(self, job_type="train", project="adabench"):
        return {
            name: run for name, run in self.projects[project].items() if run.fields["jobType"] == job_type
        }

    def graphql(self, query, variables):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        answer = getattr(self, operation, None)
        return answer(**variables) if answer else {}

    def Viewer(self, **_):
        return {
            "viewer": {"id": "1", "entity": ENTITY, "username": ENTITY, "flags": "{}", "teams": {"edges": []}}
        }

    GetViewer = GetDefaultEntity = Viewer

    def UpsertBucket(self, name=None, project=None, id=None, **fields):
        project, name = id.split("/") if id else (project, name)
        run = self.projects[project].setdefault(name, Stored())
        run.fields |= {key: value for key, value in fields.items() if value is not None}
        if not id:
            run.state = "running"
        owner = {"id": "1", "name": project, "entity": {"id": "1", "name": ENTITY}}
        bucket = {"id": f"{project}/{name}", "name": name, "displayName": run.fields.get("displayName")}
        return {"upsertBucket": {"bucket": bucket | {"project": owner, "historyLineCount": len(run.history)}}}

    def RunResumeStatus(self, project, name, **_):
        run = self.projects[project].get(name)
        bucket = run and {
            "id": f"{project}/{name}",
            "name": name,
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.history),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "eventsTail": "[]",
            "config": run.fields.get("config", "{}"),
            "wandbConfig": '{"t": {}}',
        }
        return {
            "model": {"id": "1", "name": project, "entity": {"id": "1", "name": ENTITY}, "bucket": bucket}
        }

    def Runs(self, project, filters, **_):
        if not self.projects[project]:
            return {"project": None}
        nodes = [
            {"id": name, "name": name, "state": run.state, "summaryMetrics": json.dumps(run.summary)}
            | {"projectId": "1", "config": "{}", "systemMetrics": "{}", "sweepName": None}
            for name, run in self.projects[project].items()
            if name in json.loads(filters).get("name", {}).get("$in", [name])
        ]
        self.listed += [node["name"] for node in nodes]
        page = {"edges": [{"node": node, "cursor": ""} for node in nodes], "pageInfo": {"hasNextPage": False}}
        return {"project": {"runCount": len(nodes), "runs": page}}

    def CreateRunFiles(self, project, run, files, **_):
        urls = [{"name": name, "uploadUrl": f"{self.url}/upload/{project}/{run}/{name}"} for name in files]
        return {"createRunFiles": {"runID": run, "uploadHeaders": [], "files": urls}}

    def ServerFeaturesQuery(self):
        return {"serverInfo": {"features": []}}

    def ArtifactType(self, **_):
        return {"project": {"artifact": None}}

    def CreateArtifact(self, **_):
        return {"createArtifact": {"artifact": {"id": "1", "state": "COMMITTED", "artifactSequence": {}}}}

    def stream(self, project, name, update):
        run, files = self.projects[project][name], update.get("files") or {}
        run.history += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            run.summary = json.loads(line)
        if update.get("complete"):
            run.state = "failed" if update.get("exitcode") else "finished"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        server.requests.append(self.path.encode() + b" " + body)
        fault = server.fault(self.path, body)
        if fault == "hang":
            self.rfile.read()  # until the client goes away
        elif fault:
            self.answer({"error": "refused"}, fault)
        elif self.path == "/graphql":
            self.graphql(json.loads(body))
        elif self.path.endswith("/file_stream"):
            server.stream(*self.path.split("/")[3:5], json.loads(body))
            self.answer({"exitcode": None, "limits": {}})
        else:
            _, _, project, name, file = self.path.split("/", 4)
            server.projects[project][name].files[file] = body
            self.answer({})

    do_GET = do_PUT = do_POST

    def graphql(self, request):
        variables = request.get("variables") or {}
        name = variables.get("name")
        if "UpsertBucket" in request["query"] and name in self.server.deleted:
            error = {"message": f"run {name} was previously created and deleted; try a new run name"}
            self.answer({"errors": [error], "data": {"upsertBucket": None}}, self.server.deleted[name])
        else:
            self.answer({"data": self.server.graphql(request["query"], variables)})

    def answer(self, document, status=200):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
