"""A stand-in for a Qdrant server on loopback, written from its REST reference.

It keeps to the documented limits: requests of 32 MB, no empty multivector, and strict mode's batch
and page sizes. `trouble` lets a test answer a request in its place.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_DEFAULTS = {
    "hnsw_config": {"m": 16, "ef_construct": 100, "full_scan_threshold": 10_000},
    "optimizers_config": {"default_segment_number": 0, "flush_interval_sec": 5},
}
_PARAMS = ("vectors", "sparse_vectors", "shard_number", "sharding_method", "on_disk_payload")
_DONE = {"operation_id": 0, "status": "completed"}


class RefusalError(Exception):
    pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.collections, self.aliases, self.log = {}, {}, []
        self.key, self.request_bytes = None, 32 << 20
        self.trouble = lambda method, path: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def answer(self, method, path, body):
        if path == "/aliases":
            pairs = self.aliases.items()
            return {"aliases": [{"alias_name": a, "collection_name": c} for a, c in pairs]}
        if path == "/collections/aliases":
            for action in body["actions"]:
                alias = action["create_alias"]
                if alias["alias_name"] in self.collections:
                    raise RefusalError(409, "a collection has that name")
                self.aliases[alias["alias_name"]] = alias["collection_name"]
            return True
        name, rest = re.fullmatch(r"/collections/([^/]+)(.*)", path).groups()
        name = self.aliases.get(name, name)
        if rest == "/exists":
            return {"exists": name in self.collections}
        if (method, rest) == ("PUT", ""):
            if name in self.collections:
                raise RefusalError(409, "it already exists")
            self.collections[name] = {"config": body, "points": {}, "indexes": {}, "keys": [None]}
            return True
        if method == "DELETE":
            return self.collections.pop(name, None) is not None
        if name not in self.collections:
            raise RefusalError(404, "no such collection")
        return getattr(self, "on" + rest.replace("/", "_"))(self.collections[name], body)

    def on(self, collection, _):
        config = {key: value for key, value in collection["config"].items() if value is not None}
        config |= {key: usual | config.get(key, {}) for key, usual in _DEFAULTS.items()}
        config["params"] = {key: config.pop(key) for key in _PARAMS if key in config}
        config["optimizer_config"] = config.pop("optimizers_config")
        facts = {"status": "green", "optimizer_status": "ok", "segments_count": 1}
        return facts | {"config": config, "payload_schema": collection["indexes"]}

    def on_index(self, collection, body):
        schema = body["field_schema"]
        kind = (
            {"data_type": schema}
            if isinstance(schema, str)
            else {"data_type": schema["type"], "params": schema}
        )
        collection["indexes"][body["field_name"]] = kind | {"points": 0}
        return _DONE

    def on_shards(self, collection, body):
        collection["keys"].append(body["shard_key"])
        return True

    def on_points(self, collection, body):
        _limit(collection, "upsert_max_batchsize", len(body["points"]))
        if body.get("shard_key") not in collection["keys"]:
            raise RefusalError(400, "no such shard key")
        for point in body["points"]:
            named = point["vector"] if isinstance(point["vector"], dict) else {"": point["vector"]}
            if [] in named.values():
                raise RefusalError(422, "a multivector must not be empty")
            collection["points"][point["id"]] = point | {"shard_key": body.get("shard_key")}
        return _DONE

    def on_points_count(self, collection, _):
        return {"count": len(collection["points"])}

    def on_points_scroll(self, collection, body):
        _limit(collection, "max_query_limit", body["limit"])
        ids = sorted(collection["points"], key=lambda id_: (isinstance(id_, str), id_))
        start = 0 if body.get("offset") is None else ids.index(body["offset"])
        stop = start + body["limit"]
        points = [collection["points"][id_] for id_ in ids[start:stop]]
        return {"points": points, "next_page_offset": ids[stop] if stop < len(ids) else None}


def _limit(collection, name, size):
    if size > (collection["config"].get("strict_mode_config") or {}).get(name, size):
        raise RefusalError(400, f"{name} exceeded")


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        server, path = self.server, urlsplit(self.path).path
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.log.append((self.command, path, len(data)))
        try:
            if (status := server.trouble(self.command, path)) == "hang up":
                return
            if status:
                raise RefusalError(status, "trouble")
            if server.key != self.headers.get("api-key"):
                raise RefusalError(401, "Must provide an API key")
            if len(data) > server.request_bytes:
                raise RefusalError(400, "JSON payload is larger than allowed")
            result = server.answer(self.command, path, json.loads(data or "{}"))
            status, reply = 200, {"result": result, "status": "ok", "time": 0}
        except RefusalError as refusal:
            status, reply = refusal.args[0], {"status": {"error": refusal.args[1]}, "time": 0}
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_PUT = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass
