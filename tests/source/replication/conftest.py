from threading import Event

import msgspec
import pytest
import urllib3

from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.inventory import Run
from tests.source.archive.conftest import clock, open_source  # noqa: F401
from tests.support.scripted_server import HANG_UP, scripted_server


class Site:
    """The real hub behind a relay, whose `intercept(request)` may answer in its place."""

    HANG_UP = "hang up"

    def __init__(self, tenant):
        self.intercept = None
        self.closing = Event()
        self.pool = urllib3.PoolManager(maxsize=16, retries=False)
        self._serve(tenant)

    def _serve(self, tenant):
        self.tenant = tenant
        self.token = tenant.token("inventory", "capture")
        self.client = HubClient(Login(tenant.url, tenant.admin_token))

    def lose_everything(self):
        self.client.close()
        self._serve(self.tenant.neighbour())

    def respond(self, request):
        reply = (self.intercept and self.intercept(request)) or self.forward(request)
        return HANG_UP if reply == self.HANG_UP else reply

    def forward(self, request):
        url = self.tenant.url + request.target
        reply = self.pool.request(request.method, url, body=request.body or None, headers=request.headers)
        return reply.status, reply.data, {k: v for k, v in reply.headers.items() if k.startswith("x-")}

    def identity(self, session):
        return TranscriptIdentity("ci", "claude", session)

    def raw(self, session):
        return self.client.transcripts.raw(self.identity(session))

    def head(self, execution_id):
        return self.client.runs.page(Run("ci", execution_id)).revision

    def facts(self, execution_id):
        return [
            msgspec.json.encode(each.fact.payload)
            for each in self.client.runs.records(Run("ci", execution_id))
        ]


@pytest.fixture
def site(hub):
    site = Site(hub)
    with scripted_server(site.respond) as relay, site.pool:
        site.url, site.requests = relay.url, relay.requests
        yield site
        site.closing.set()
        site.client.close()


@pytest.fixture
def connect(open_source, site):  # noqa: F811
    """Opens a state directory that replicates to the site."""

    def connected(name="state", **settings):
        usual = {
            "replication_store_url": site.url,
            "replication_write_token": site.token,
            "capture_write_token": site.token,
            "archive_confirm_read_token": site.tenant.admin_token,
        }
        return open_source(name, **usual | settings)

    return connected


@pytest.fixture
def source(connect):
    return connect()
