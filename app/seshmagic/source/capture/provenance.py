"""Where a command runs: its checkout, and its job on a CI service."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from seshmagic.harnesses.discovery.checkouts import remote_of
from seshmagic.inventory.labels import CI_ACTOR, Label

_GIT_SECONDS = 5
_FROM_ENVIRONMENT = {
    "ci_job": (
        "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}",
        "{CI_JOB_URL}",
        "{BUILDKITE_BUILD_URL}",
        "{CIRCLE_BUILD_URL}",
        "{BUILD_URL}",
    ),
    CI_ACTOR: ("{GITHUB_ACTOR}", "{GITLAB_USER_LOGIN}", "{BUILDKITE_BUILD_CREATOR}", "{CIRCLE_USERNAME}"),
    "repository": ("{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}", "{CI_PROJECT_URL}"),
    "commit": ("{GITHUB_SHA}", "{CI_COMMIT_SHA}", "{CIRCLE_SHA1}"),
}


def provenance(directory: Path, environment: Mapping[str, str]) -> list[Label]:
    """The checkout beats the service's variables: a job may check out something else."""
    checkout = {"repository": remote_of(str(directory)), "commit": _head_commit(directory, environment)}
    values = {
        name: checkout.get(name) or next(_filled(templates, environment), "")
        for name, templates in _FROM_ENVIRONMENT.items()
    }
    return [Label(name, value) for name, value in values.items() if value]


def _filled(templates: tuple[str, ...], environment: Mapping[str, str]) -> Iterator[str]:
    for template in templates:
        with suppress(KeyError):
            yield template.format_map(environment)


def _head_commit(directory: Path, environment: Mapping[str, str]) -> str | None:
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        if any((folder / ".git").exists() for folder in (directory, *directory.parents)):
            return subprocess.check_output(
                ["git", "rev-parse", "--verify", "HEAD"],
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                text=True,
                timeout=_GIT_SECONDS,
            ).strip()
    return None
