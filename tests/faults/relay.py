"""A load balancer that can lose replies, and that remembers every promise which a node made."""

import json
import random
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import urllib3

from tests.support.appends import appends_in
from tests.support.scripted_server import HANG_UP, scripted_server


class Version(NamedTuple):
    source: str
    session: str
    content_hash: str


class Relay:
    """`doomed` holds what was asked to be deleted, and `deleted` what the hub said that it had.

    Each is a `Version`, or the id of an erased session. `restoring` and `restored` are the like for
    restorations, which hold against a version's later deletions, but not against an erasure.
    """

    def __init__(self, nodes, seed, stack):
        self._nodes, self._random = nodes, random.Random(seed)
        self._pool = stack.enter_context(urllib3.PoolManager(maxsize=32, retries=False, timeout=60))
        self._losing = False
        self.stored, self.doomed, self.deleted = {}, set(), set()
        self.restoring, self.restored = set(), set()
        self.counts, self.violations = Counter(), []
        server = stack.enter_context(scripted_server(self._respond))
        server.handle_error = lambda *_: None  # Killed producers hang up.
        self.url, self._requests = server.url, server.requests

    @contextmanager
    def losing_replies(self):
        self._losing = True
        yield
        self._losing = False

    def is_deleted(self, version, deleted=None):
        """`deleted` is what that set held when a request began."""
        deleted = self.deleted if deleted is None else deleted
        return version.session in deleted or (version in deleted and version not in self.restoring)

    def _note_stored(self, version, deleted_before):
        self.stored[version] = None
        if self.is_deleted(version, deleted_before):
            self.violations.append(f"{version} was accepted after its deletion")

    def _respond(self, request):
        self._requests.clear()
        target = urlsplit(request.target)
        query = dict(parse_qsl(target.query))
        version = Version(*map(query.get, ("source_instance_id", "native_session_id", "content_hash")))
        doomed = version if target.path == "/v1/transcripts" else target.path.rpartition("/")[2]
        is_upload = (request.method, target.path) == ("POST", "/v1/transcripts")
        appends = appends_in(request)
        deleted_before = self.deleted.copy() if is_upload or appends else ()
        if request.method == "DELETE":
            self.doomed.add(doomed)
        try:
            url = self._random.choice(self._nodes) + request.target
            reply = self._pool.request(
                request.method, url, body=request.body or None, headers=request.headers
            )
        except urllib3.exceptions.HTTPError:
            self.counts["requests that found no node"] += 1
            return 502, b""
        self.counts[f"replies {reply.status // 100}xx"] += 1
        if reply.status in (400, 401, 403, 409, 500):
            self.violations.append(f"{request.method} {request.target}: {reply.status} {reply.data}")
        elif reply.status < 300 and request.method == "DELETE":
            self.deleted.add(doomed)
        elif reply.status < 300 and is_upload:
            self._note_stored(
                version._replace(content_hash=json.loads(reply.data)["content_hash"]), deleted_before
            )
        elif reply.status < 300 and appends:
            for append, result in zip(appends, json.loads(reply.data)["results"], strict=True):
                kind = "pieces" if append.more else "appends to a base" if append.base else "first appends"
                self.counts[f"{kind}, answered {result['status']}"] += 1
                if result["status"] not in (200, 409, 410):
                    self.violations.append(f"{request.target}: {result}")
                elif result["status"] == 200 and not append.more:
                    named = append.envelope["session_id"], result["body"]["content_hash"]
                    self._note_stored(Version(version.source, *named), deleted_before)
        if self._losing and self._random.random() < 0.5:
            self.counts["replies lost"] += 1
            return HANG_UP
        return reply.status, reply.data, {k: v for k, v in reply.headers.items() if k.startswith("x-")}
