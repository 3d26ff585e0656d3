"""A stand-in for a Qdrant server on loopback.

Qdrant's own engine, from qdrant-edge-py, stores, rounds and scores the points. What that lacks
follows the source of server 1.19: aliases, metadata, shard keys, strict mode and the limits on
requests. `trouble` lets a test answer a request in its place: with a status, with "hang up", or
with "lose", which does the work and then hangs up.
"""

import json
import math
import re
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

_DEFAULTS = {
    "hnsw_config": {"m": 16, "ef_construct": 100, "full_scan_threshold": 10_000},
    "optimizers_config": {"default_segment_number": 0, "flush_interval_sec": 5},
}
_PARAMS = (
    *("vectors", "sparse_vectors", "on_disk_payload", "shard_number", "sharding_method"),
    *("replication_factor", "read_fan_out_factor"),
)
_DONE = {"operation_id": 0, "status": "completed"}


class RefusalError(Exception):
    """Its arguments are a status, a message, and perhaps the seconds to wait."""


class Server(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.collections, self.aliases, self.log, self.keys_seen = {}, {}, [], set()
        self.key, self.request_bytes, self.most_collections = None, 32 << 20, math.inf
        self.keeps_metadata = True  # as since 1.16
        self.trouble = lambda method, path: None
        self._skipped = 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def sleep(self, seconds):
        """Lets that time pass for the rate limits, at once."""
        self._skipped += seconds

    def now(self):
        return time.monotonic() + self._skipped

    def server_close(self):
        self.shutdown()
        super().server_close()
        while self.collections:
            self.collections.popitem()[1].close()

    def answer(self, method, path, body):
        if path == "/aliases":
            pairs = self.aliases.items()
            return {"aliases": [{"alias_name": a, "collection_name": c} for a, c in pairs]}
        if (method, path) == ("POST", "/collections/aliases"):
            return all(self._change_alias(**action) for action in body["actions"])
        name, rest = re.fullmatch(r"/collections/([^/]+)(.*)", path).groups()
        if not self.keeps_metadata:
            body.pop("metadata", None)
        # Reads and the points' requests follow an alias. Creating and deleting do not.
        if (method, rest) == ("PUT", ""):
            return self._create(name, body)
        if (method, rest) == ("DELETE", ""):
            return self._delete(name)
        collection = self.collections.get(self.aliases.get(name, name))
        if rest == "/exists":
            return {"exists": collection is not None}
        if collection is None:
            raise RefusalError(404, f"no collection {name}")
        return getattr(collection, method.lower() + rest.replace("/", "_"))(body)

    def _create(self, name, body):
        if name in self.collections:
            raise RefusalError(409, f"the collection {name} exists")
        if len(self.collections) >= self.most_collections:
            raise RefusalError(400, "too many collections")
        if name in self.aliases:
            raise RefusalError(400, f"an alias is called {name}")
        self.collections[name] = _Collection(body, self.now)
        return True

    def _delete(self, name):
        self.aliases = {alias: behind for alias, behind in self.aliases.items() if behind != name}
        if name not in self.collections:
            return False
        self.collections.pop(name).close()
        return True

    def _change_alias(self, create_alias=None, delete_alias=None):
        if delete_alias:
            self.aliases.pop(delete_alias["alias_name"], None)
        elif create_alias["collection_name"] not in self.collections:
            raise RefusalError(404, "an alias needs a collection, and not another alias")
        elif create_alias["alias_name"] in self.collections:
            raise RefusalError(409, "a collection has that name")
        else:
            self.aliases[create_alias["alias_name"]] = create_alias["collection_name"]
        return True


class _Collection:
    """One engine for each shard key. A method is named after its request."""

    def __init__(self, config, now):
        import qdrant_edge

        self.edge, self.now, self.home = qdrant_edge, now, tempfile.TemporaryDirectory()
        self.config = {"shard_number": 1, "replication_factor": 1} | _given(config)
        self.shards, self.layouts, self.indexes, self.buckets = {}, {}, {}, {}
        self.deferred = 0  # further points, which reads do not see yet
        if self.config.get("sharding_method") != "custom":
            self._add_shard({"shard_key": None})

    def close(self):
        for shard in self.shards.values():
            shard.close()
        self.home.cleanup()

    def vector_bytes(self):
        """What the rows of its multivectors fill of the engine's files, which end in zeros."""
        for shard in self.shards.values():
            shard.flush()
        files = [f for f in Path(self.home.name).rglob("chunk_*") if "offsets" not in f.parent.name]
        return sum(len(file.read_bytes().rstrip(b"\0")) for file in files)

    def get(self, _):
        config = dict(self.config)
        config |= {key: usual | config.get(key, {}) for key, usual in _DEFAULTS.items()}
        config["params"] = {key: config.pop(key) for key in _PARAMS if key in config}
        config["optimizer_config"] = config.pop("optimizers_config")
        facts = {"status": "green", "optimizer_status": "ok", "segments_count": 1}
        facts["update_queue"] = {"length": 0, "deferred_points": self.deferred or None}
        return facts | {"config": config, "payload_schema": self.indexes}

    def patch(self, body):
        self.config |= _given(body.get("params") or {})
        for key in ("metadata", "strict_mode_config"):
            if body.get(key) is not None:
                self.config[key] = _given(self.config.get(key, {}) | body[key])
        return True

    def get_cluster(self, _):
        shards = [
            (key, copies) for key, (count, copies) in self.layouts.items() for _ in range(count)
        ]
        replicas = [
            {"shard_id": number, "shard_key": key, "peer_id": peer, "state": "Active"}
            for number, (key, copies) in enumerate(shards)
            for peer in range(copies)
        ]
        local = [replica | {"points_count": 0} for replica in replicas if not replica["peer_id"]]
        remote = [replica for replica in replicas if replica["peer_id"]]
        facts = {"peer_id": 0, "shard_count": len(shards), "shard_transfers": []}
        return facts | {"local_shards": local, "remote_shards": remote}

    def put_shards(self, body):
        if None in self.shards or body["shard_key"] in self.shards:
            raise RefusalError(400, "the key exists, or sharding is automatic")
        self._add_shard(_given(body))
        return True

    def put_index(self, body):
        schema = body["field_schema"]
        is_plain = isinstance(schema, str)
        kind = (
            {"data_type": schema} if is_plain else {"data_type": schema["type"], "params": schema}
        )
        self.indexes[body["field_name"]] = kind | {"points": 0}
        return _DONE

    def put_points(self, body):
        points = [self._point(**point) for point in body["points"]]
        self._limit("upsert_max_batchsize", len(points))
        self._update(body, self.edge.UpdateOperation.upsert_points(points), len(points))
        return _DONE

    def post_points_delete(self, body):
        self._update(body, self.edge.UpdateOperation.delete_points(body["points"]), 1)
        return _DONE

    def post_points_count(self, body):
        self._allow_exact(body.get("exact", True))
        return {
            "count": sum(shard.count(self.edge.CountRequest()) for _, shard in self._read(body))
        }

    def post_points_scroll(self, body):
        self._limit("max_query_limit", limit := body.get("limit", 10))
        request = self.edge.ScrollRequest(body.get("offset"), limit + 1, **_wanted(body, True))
        # Points that share an id under several keys come back as one.
        found = {
            point["id"]: point
            for key, shard in self._read(body)
            for point in (_as_json(record, key) for record in shard.scroll(request)[0])
        }
        ids = sorted(found, key=lambda id_: (isinstance(id_, str), id_))
        points = [found[id_] for id_ in ids[:limit]]
        return {"points": points, "next_page_offset": ids[limit] if limit < len(ids) else None}

    def post_points_query(self, body):
        self._limit("max_query_limit", limit := body.get("limit", 10))
        self._allow_exact((body.get("params") or {}).get("exact"))
        query = self.edge.Query.Nearest(body["query"]["nearest"], body.get("using"))
        request = self.edge.QueryRequest(limit, query=query, **_wanted(body, False))
        hits = [
            _as_json(hit, key) | {"score": hit.score, "version": hit.version}
            for key, shard in self._read(body)
            for hit in shard.query(request)
        ]
        return {"points": sorted(hits, key=lambda hit: -hit["score"])[:limit]}

    def _add_shard(self, options):
        edge, vectors = self.edge, self.config["vectors"]
        max_sim = edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim)
        dense = {
            name: edge.EdgeVectorParams(
                params["size"],
                getattr(edge.Distance, params["distance"]),
                multivector_config=max_sim if params.get("multivector_config") else None,
                datatype=getattr(
                    edge.VectorStorageDatatype, (params.get("datatype") or "float32").capitalize()
                ),
            )
            for name, params in ({"": vectors} if "size" in vectors else vectors).items()
        }
        sparse = dict.fromkeys(self.config.get("sparse_vectors", ()), edge.EdgeSparseVectorParams())
        config = edge.EdgeConfig(dense, sparse, max_search_threads=1, wal_enabled=False)
        key, folder = options["shard_key"], tempfile.mkdtemp(dir=self.home.name)
        self.shards[key] = edge.EdgeShard.create(folder, config)
        self.layouts[key] = (
            options.get("shards_number", self.config["shard_number"]),
            options.get("replication_factor", self.config["replication_factor"]),
        )

    def _point(self, id, vector, payload=None):
        named = dict(vector) if isinstance(vector, dict) else {"": vector}
        for name, values in named.items():
            if isinstance(values, dict):
                named[name] = self.edge.SparseVector(**values)
            elif not values:
                raise RefusalError(422, "a multivector must not be empty")
            elif isinstance(values[0], list) and len(values) * len(values[0]) >= 1 << 20:
                raise RefusalError(422, "a multivector is too large")
        return self.edge.Point(id, named, payload)

    def _update(self, body, operation, cost):
        if (key := body.get("shard_key")) not in self.shards:
            raise RefusalError(400, "the shard key is missing or unknown")
        self._pay("write_rate_limit", key, cost)
        try:
            self.shards[key].update(operation)
        except Exception as error:
            raise RefusalError(400, str(error)) from None

    def _read(self, body):
        if body.get("filter"):
            raise RefusalError(400, "the stand-in has no filters")
        keys = list(self.shards) if body.get("shard_key") is None else [body["shard_key"]]
        for key in keys:
            self._pay("read_rate_limit", key, 1)
        return [(key, self.shards[key]) for key in keys]

    def _strict(self, name):
        strict = self.config.get("strict_mode_config", {})
        return strict.get(name) if strict.get("enabled") else None

    def _limit(self, name, size):
        if size > (self._strict(name) or size):
            raise RefusalError(400, f"{name} exceeded")

    def _allow_exact(self, is_exact):
        if is_exact and self._strict("search_allow_exact") is False:
            raise RefusalError(400, "exact search is disabled")

    def _pay(self, name, key, cost):
        """A bucket holds a minute's tokens. What costs more gets no time to wait for."""
        if (most := self._strict(name)) is None:
            return
        if cost > most:
            raise RefusalError(429, "the request is larger than the limit")
        tokens, then = self.buckets.get((name, key), (most, self.now()))
        tokens = min(most, tokens + ((now := self.now()) - then) * most / 60)
        if tokens < cost:
            raise RefusalError(429, f"{name} exceeded", math.ceil((cost - tokens) * 60 / most))
        self.buckets[name, key] = tokens - cost, now


def _given(fields):
    return {key: value for key, value in fields.items() if value is not None}


def _wanted(body, has_payload):
    given = {"with_payload": has_payload, "with_vector": False} | _given(body)
    return {key: given[key] for key in ("with_payload", "with_vector")}


def _as_json(point, key):
    id_ = point.id if isinstance(point.id, int) else str(point.id)
    return {"id": id_, "vector": point.vector, "payload": point.payload, "shard_key": key}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        server, path, wait = self.server, unquote(urlsplit(self.path).path), []
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.log.append((self.command, path, len(data)))
        server.keys_seen |= {self.headers.get("api-key")} - {None}
        if (trouble := server.trouble(self.command, path)) == "hang up":
            return
        try:
            if isinstance(trouble, int):
                raise RefusalError(trouble, "trouble", *[0] * (trouble == 429))
            if server.key not in (None, self.headers.get("api-key")):
                raise RefusalError(401, "the API key is missing or wrong")
            if len(data) > server.request_bytes:
                raise RefusalError(400, "the request is too large")
            result = server.answer(self.command, path, json.loads(data or "{}"))
            status, reply = 200, {"result": result, "status": "ok", "time": 0}
        except RefusalError as refusal:
            status, message, *wait = refusal.args
            reply = {"status": {"error": message}, "time": 0}
        if trouble == "lose":
            return
        self.send_response(status)
        for seconds in wait:
            self.send_header("Retry-After", str(seconds))
        self.end_headers()
        self.wfile.write(json.dumps(reply, default=_sparse).encode())

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


def _sparse(vector):
    return {"indices": vector.indices, "values": vector.values}
