"""`seshmagic audit verify`, and the operator's `audit new-epoch`."""

import os
import sys
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import monotonic, sleep
from typing import TYPE_CHECKING, Annotated

import typer

from seshmagic.cli.operator.database import operate
from seshmagic.cli.options import AllowHttp, Json, Token, Url, Yes, parse_duration
from seshmagic.cli.output import confirm, print_json, print_table, print_text, remark
from seshmagic.cli.text import count, one_line
from seshmagic.client.login import resolve_login
from seshmagic.protocol.errors import Problem, Unavailable
from seshmagic.source.home import open_home

if TYPE_CHECKING:
    from seshmagic.client.hub import HubClient
    from seshmagic.client.witness import LogWitness, Seen
    from seshmagic.protocol.notes import VerifierKey

_REREAD_SECONDS = 3600


def verify(
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="An export to check offline, against --key.")
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="The log's key, or a file that holds it.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep checking, until a check fails.")] = False,
    every: Annotated[
        timedelta, typer.Option(parser=parse_duration, metavar="DURATION", help="The pause of --watch.")
    ] = "10s",  # type: ignore[assignment]
    accept_epoch: Annotated[
        int | None, typer.Option(metavar="N", help="Trust this epoch, which the hub began at a restore.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="This witness's name. Default: the host's.")
    ] = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Check the hub's log, or an exported FOLDER.

    The log must only have grown since this machine last saw it. Exits 1 on a fault.
    """
    if folder is not None:
        if watch or accept_epoch is not None:
            raise typer.BadParameter("--watch and --accept-epoch are for a hub, not a FOLDER")
        if key is None:
            raise typer.BadParameter("a FOLDER needs --key: a key that came with it would prove nothing")
        return _verify_folder(folder, _read_key(key), as_json)
    if not every:
        raise typer.BadParameter("expected at least 1s", param_hint="--every")
    trusted = _read_key(key) if key is not None else None
    with witnessing(url, token, allow_http, name, as_json=as_json) as (hub, witness):
        reads_entries = any(grant.scope in ("audit", "admin") for grant in hub.whoami().grants)
        seen = witness.look(key=trusted, accept_epoch=accept_epoch)
        if not seen.earlier and not trusted:
            remark(f"First contact. Compare this key with the operator's: {seen.key}")
        if seen.earlier and seen.lost_history:
            remark(f"The accepted epoch lacks some of the {seen.earlier.size:,} entries seen before.")
        if not reads_entries:
            remark("This token cannot read the entries themselves; one with the audit scope can.")
        _conclude(hub, witness, seen, reads_entries, as_json)
        if watch:
            with suppress(KeyboardInterrupt):
                _watch(hub, witness, every, reads_entries, as_json)
    return None


def new_epoch(
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Default: every tenant.")] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Make a new tree of the stored entries, if the log is damaged.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Declare a rollback or repair (for the hub's operator)."""
    from seshmagic.hub.audit.sequencer import start_epochs

    if not yes:
        confirm("Every witness will raise an alarm until its user accepts the new epoch. Go on?")
    epochs = operate(lambda hub: start_epochs(hub, tenant, rebuild=rebuild))
    if as_json:
        print_json({"items": [{"tenant": name, "epoch": epoch} for name, epoch in epochs.items()]})
    else:
        print_table(("tenant", "epoch"), ((name, str(epoch)) for name, epoch in epochs.items()))


@contextmanager
def witnessing(
    url: str | None, token: str | None, allow_http: bool, name: str | None = None, *, as_json: bool = False
) -> Iterator[tuple["HubClient", "LogWitness"]]:
    """An alarm inside the block reaches the hub's list of witnesses before it ends the command."""
    from seshmagic.client.hub import HubClient
    from seshmagic.client.witness import Alarm, LogWitness

    login = resolve_login(url, token, allow_http=allow_http, reading=True)
    with HubClient(login, attempts=3) as hub:
        witness = LogWitness(hub.audit, login, open_home(), name or f"verifier on {os.uname().nodename}")
        try:
            yield hub, witness
        except Alarm as alarm:
            witness.report(alarm.fault)
            if as_json:
                print_json({"ok": False, "fault": alarm.fault, "message": str(alarm)})
            raise


def _watch(
    hub: "HubClient", witness: "LogWitness", every: timedelta, reads_entries: bool, as_json: bool
) -> None:
    read_at, is_down = monotonic(), False
    while True:
        sys.stdout.flush()
        sleep(every.total_seconds())
        rereads = reads_entries and monotonic() - read_at >= _REREAD_SECONDS
        try:
            seen = witness.look()
            if rereads or is_down or seen.checkpoint != seen.earlier:
                _conclude(hub, witness, seen, rereads, as_json, f"{datetime.now(UTC).astimezone():%X} ")
            else:
                witness.report()
        except Unavailable as error:
            if not is_down:
                remark(f"{error}; will keep trying")
            is_down = True
        else:
            read_at, is_down = monotonic() if rereads else read_at, False


def _conclude(
    hub: "HubClient",
    witness: "LogWitness",
    seen: "Seen",
    reads_entries: bool,
    as_json: bool,
    prefix: str = "",
) -> None:
    from seshmagic.client.log_checks import checked_entries

    key, checkpoint, earlier, lost_history = seen
    hashed = sum(1 for _ in checked_entries(hub.audit, checkpoint)) if reads_entries else 0
    witness.report()
    if as_json:
        print_json(
            {
                "ok": True,
                "key": str(key),
                "epoch": checkpoint.epoch,
                "size": checkpoint.size,
                "root": b64encode(checkpoint.root).decode(),
                "earlier_size": earlier and earlier.size,
                "lost_history": lost_history,
                "entries_hashed": hashed,
            }
        )
        return
    facts = [f"{checkpoint.size:,} entries are signed in epoch {checkpoint.epoch}"]
    facts += [f"they begin with the {earlier.size:,} seen before"] if earlier and not lost_history else []
    facts += ["each was hashed again"] if hashed else []
    print_text(f"{prefix}Verified: {'; '.join(facts)}.")


def _verify_folder(folder: Path, key: "VerifierKey", as_json: bool) -> None:
    from msgspec.structs import asdict

    from seshmagic.client.export.verification import verify_folder

    verdict = verify_folder(folder, key)
    if as_json:
        print_json({"ok": not verdict.faults, **asdict(verdict)})
    elif not verdict.faults:
        for label, lines in (("Proved", verdict.proved), ("Not proved", verdict.unproved)):
            for line in lines:
                print_text(one_line(f"{label}: {line}"))
    for fault in verdict.faults:
        remark(fault)
    if verdict.faults:
        raise Problem(f"{folder} does not verify: {count(len(verdict.faults), 'fault')}")


def _read_key(given: str) -> "VerifierKey":
    from seshmagic.protocol.notes import VerifierKey

    is_file = "+" not in given or os.path.exists(given)  # noqa: PTH110 - `Path.exists` raises on long names
    return VerifierKey.parse((Path(given).read_text("utf-8-sig", "replace") if is_file else given).strip())
