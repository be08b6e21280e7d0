"""Pushes one selection to one hub. The HTTP client is loaded only once there is something to send."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from seshmagic.client.login import Login
from seshmagic.harnesses.discovery.found import Found
from seshmagic.source.push.changes import Changes, Selection, find_changes, settle_stores
from seshmagic.source.push.exclusions import Exclusions
from seshmagic.source.push.state import PushState

if TYPE_CHECKING:
    from seshmagic.client.hub import HubClient

Progress = Callable[[list[Found]], AbstractContextManager[Callable[[Found], None]]]
"""Given what is pending, provides the function to call as each one is dealt with."""


@dataclass
class Pusher:
    login: Login
    home: Path
    selection: Selection
    state: PushState
    parallel: int
    progress: Progress

    def scan(self) -> Changes:
        # An exclusion saved from another terminal must bind a watch that is already running.
        self.selection = replace(self.selection, exclusions=Exclusions.load(self.home))
        return find_changes(self.selection, self.state)

    def send(self, changes: Changes) -> None:
        """Deal with all that is pending, and complete `changes.report`."""
        if changes.pending:
            from seshmagic.source.push.sending import Sending

            hub, source = self._hub_and_source
            with self.progress(changes.pending) as on_done:
                Sending(
                    hub, source, changes, self.selection, self.state, parallel=self.parallel, on_done=on_done
                ).run()
        settle_stores(changes, self.selection, self.state)

    @cached_property
    def _hub_and_source(self) -> tuple["HubClient", str]:
        from seshmagic.client.hub import HubClient
        from seshmagic.source.push.sending import uploading_source

        # Say soon that a hub is down, but once under way, ride out its restart.
        with HubClient(self.login, attempts=3) as impatient:
            return HubClient(self.login), uploading_source(impatient, self.home)
