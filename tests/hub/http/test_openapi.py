"""Schemathesis against the document that a real hub serves. FUZZ_EFFORT multiplies the examples."""

import re

import pytest
import schemathesis
from hypothesis import HealthCheck, given
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from seshmagic.hub.features import ROUTES
from tests.support import wire
from tests.support.fuzzing import seeded
from tests.support.hub import Tenant
from tests.support.reading import nightly

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
HELD = wire.identity("run-build", execution="run", to_execution_id="earlier", index=0)
HELD |= {"kind": "requests", "source": "lab", "session_id": "run-build"}
EITHER = {"/v1/bulk-erasures/preview": {"source_instance_id": "lab"}}
"""For a route that needs one of several parameters."""


@pytest.fixture(scope="module")
def owner(server):
    owner = Tenant(server)
    lab = wire.Installation()
    nightly(owner, lab, "earlier")
    content_hash = wire.hash_of(nightly(owner, lab, "run")["run-build"])
    rule = owner.admin.post("/v1/redaction/rules", json={"text": "first trouble"}).json()
    owner.finish_jobs()
    owner.held = HELD | {"content_hash": content_hash, "rule_id": rule["id"]}
    return owner


@pytest.fixture(scope="module")
def document(owner):
    return owner.admin.get("/schema").json()


@pytest.fixture(scope="module")
def schema(document):
    return schemathesis.openapi.from_dict(document)


def test_the_document_is_valid_openapi(schema):
    schema.validate()


def test_its_patterns_use_nothing_that_only_python_knows(owner):
    patterns = re.findall(r'"pattern":"(.*?)"', owner.http().get("/schema").text)

    assert patterns
    assert not [pattern for pattern in patterns if re.search(r"\\[AZ]|[*+?]\+", pattern)]


@pytest.mark.parametrize("route", [route for route in ROUTES if route.method == "GET"], ids=lambda r: r.name)
def test_replies_about_real_data_match_the_document(owner, schema, route):
    operation = schema[route.path][route.method]
    case = operation.Case(
        path_parameters={each.name: owner.held[each.name] for each in operation.path_parameters},
        query={each.name: owner.held.get(each.name, 1) for each in operation.query if each.is_required}
        | EITHER.get(route.path, {}),
    )

    assert send(owner, case).status_code == 200


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.name)
def test_generated_requests_get_documented_replies(owner, schema, route):
    operation = schema[route.path][route.method]
    # A write may erase or redact what the reads are about.
    tenant = owner if route.method == "GET" else owner.neighbour()
    cases = operation.as_strategy()
    if operation.body or operation.query or operation.path_parameters:
        cases |= operation.as_strategy(GenerationMode.NEGATIVE)

    @seeded(2, suppress_health_check=list(HealthCheck))
    @given(cases)
    def check(case):
        send(tenant, case)

    check()


def send(tenant, case):
    if isinstance(case.body, dict) and "url" in case.body:
        case.body["url"] = tenant.url  # The hub must not look up a made-up host.
    headers = {"Authorization": f"Bearer {tenant.admin_token}"}
    return case.call_and_validate(tenant.url, headers=headers, checks=CHECKS, allow_redirects=False)
