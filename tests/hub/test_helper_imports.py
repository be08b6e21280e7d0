"""A new helper process imports what its work needs. The whole hub would take it half a second."""

import pickle
import subprocess
import sys
from functools import partial

from seshmagic.hub.core.offload import Offloader
from seshmagic.hub.derive import readings
from tests.harnesses.examples import claude
from tests.support.indexed import store
from tests.support.reading import own, spend
from tests.web.visiting import signed_in

_LOAD = "import pickle, sys; pickle.load(sys.stdin.buffer); print(*sys.modules)"


def test_work_needs_neither_the_web_nor_the_database_library(hub, monkeypatch):
    sent, call = [], Offloader.__call__

    async def noting(offload, size_bytes, work, *args, **kwargs):
        sent.append(partial(work, *args, **kwargs))
        return await call(offload, size_bytes, work, *args, **kwargs)

    monkeypatch.setattr(Offloader, "__call__", noting)
    monkeypatch.setattr(readings, "_INLINE_BYTES", 0)
    for said in ("one two", "one two three"):
        store(hub, "s1", own("s1", claude("user", said), spend("a", 5)))
        hub.finish_jobs()
    for path in ("s1/events", "s1/tools", "s1/requests", 'search?q="one two"'):
        hub.admin.get(f"/v1/sessions/{path}").raise_for_status()
    signed_in(hub).get("/session?id=s1").raise_for_status()
    hub.admin.post(
        "/v1/redaction/rules", json={"text": "quince-[0-9]{9}", "is_pattern": True}
    ).raise_for_status()
    hub.finish_jobs()

    loaded = subprocess.check_output([sys.executable, "-c", _LOAD], input=pickle.dumps(sent)).split()
    assert {b"seshmagic.hub.derive.blocks", b"seshmagic.hub.derive.rows"} <= set(loaded)
    assert not {b"sqlalchemy", b"litestar"}.intersection(loaded)
