"""Calls a hub through each of its interfaces, checks the answer, and keeps the median time."""

import json
import re
import shlex
import statistics
import time
from urllib.parse import quote, urlencode

from tests.bench.wide_fleet import as_source


def field(answers, name):
    """Its value in each round's JSON answer."""
    return [json.loads(each)[name] for each in answers]


class Timer:
    """In a sample and in its expected text, `{name}` stands for one of `facts`, and `{n}` for the round.

    Each method returns the answers, one a round. A body may be a function of the round.
    """

    def __init__(self, hub, facts, rounds):
        self.hub, self.facts, self.rounds = hub, facts, rounds
        self.milliseconds, self.covered = {}, set()
        self.cookie = ""

    def route(self, sample, expected, body=None, **options):
        def call(n):
            sent = body(n) if callable(body) else body
            if sent is not None and not isinstance(sent, bytes):
                sent = self.filled(json.dumps(sent), n)
            return self._request(sample, n, sent, self._api_headers)

        self.covered.add(sample.partition("?")[0])
        return self._time("route", sample, call, expected, **options)

    def page(self, sample, expected, form=None, **options):
        def call(n):
            given = {} if form is None else {"proof": self.facts.get("proof", "")} | form
            fields = {name: self.filled(value, n) for name, value in given.items()}
            return self._request(
                sample, n, urlencode(fields) or None, {"Cookie": self.filled(self.cookie, n)}
            )

        self.covered.add(sample.partition("?")[0])
        return self._time("page", sample, call, expected, **options)

    def tool(self, name, expected, arguments):
        def call(n):
            reply = self._request("POST /mcp", n, self.tool_call(name, arguments), self._api_headers)
            result = json.loads(reply)["result"]
            assert not result["isError"], result
            return result["content"][0]["text"]

        self.covered |= {name, "POST /mcp"}
        return self._time("tool", name, call, expected)

    def command(self, sample, expected, stdin="", **options):
        def call(n):
            environment = as_source(self.hub, "source-0") | options.get("environment", {})
            arguments = [self.filled(each, n) for each in shlex.split(sample)]
            done = self.hub.installation.run(*arguments, stdin=self.filled(stdin, n), **environment)
            assert done.returncode == 0, (sample, done.stdout[-1000:], done.stderr)
            return done.stdout + done.stderr

        words = sample.split()
        self.covered |= {words[0], " ".join(words[:2])}
        return self._time("command", sample, call, expected, options.get("rounds", min(3, self.rounds)))

    def get(self, path):
        """Untimed."""
        return json.loads(self.hub.request("GET", self.filled(path)))

    def tool_call(self, name, arguments):
        parameters = {"name": name, "arguments": arguments}
        return self.filled(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters})
        )

    def filled(self, text, n=0, spelled=str):
        """A fact that is a list has a value for each round."""

        def value(found):
            fact = (self.facts | {"n": n})[found[1]]
            return spelled(str(fact[n] if isinstance(fact, list) else fact))

        return re.sub(r"\{(\w+)\}", value, text)

    @property
    def _api_headers(self):
        json_type = "application/json"
        return {"Authorization": f"Bearer {self.hub.token}", "Content-Type": json_type, "Accept": json_type}

    def _request(self, sample, n, body, headers):
        """The reply's text, or its headers if it has none."""
        method, target = self.filled(sample, n, lambda fact: quote(fact, safe="")).split()
        reply = self.hub.http.request(method, self.hub.url + target, body=body, headers=headers)
        assert reply.status < 400, (sample, reply.status, reply.data[-1000:])
        return reply.data.decode() or f"{reply.status} {dict(reply.headers)}"

    def _time(self, interface, sample, call, expected, rounds=None):
        answers, spent = [], []
        for n in range(rounds or self.rounds):
            started = time.perf_counter()
            answers.append(call(n))
            spent.append(time.perf_counter() - started)
            assert (text := self.filled(expected, n)) in answers[-1], (sample, text, answers[-1][:3000])
        self.milliseconds[interface, sample] = statistics.median(spent) * 1000
        return answers
