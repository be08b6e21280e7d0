"""Findings about transcripts: rewrites, copies on several sources, secrets, and what was not read."""

from functools import partial
from itertools import compress

from sqlalchemy import BigInteger, Subquery, Text, case, cast, func, literal_column, select, true
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, aggregate_order_by, distinct_on

from seshmagic.harnesses.capabilities import by_type
from seshmagic.harnesses.formats import SIDE_FILE
from seshmagic.hub.core.keys import key_range
from seshmagic.hub.read.report.scope import Check, Details, FindingRow, ReportScope, Rows, heading, listed
from seshmagic.hub.read.view import comparisons
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.units import count

_DESCRIBED_COPIES = 3

_AGREES = comparisons.c.verdict.in_(["identical", "extended"])


def _pairs(scope: ReportScope) -> Subquery:
    """The comparisons of two versions in reach, each under the newer one's copy."""
    older, newer = scope.view.compared_versions.alias(), scope.view.compared_versions
    return (
        select(
            *comparisons.c["verdict", "line", "across_sources"],
            *newer.c["id", "copy_key", "source", "harness", "session_id", "content_hash", "last_activity_at"],
            _AGREES.label("agrees"),
            older.c.content_hash.label("older_hash"),
            older.c.deleted.label("older_deleted"),
            newer.c.deleted,
            older.c.source.label("older_source"),
            (scope.of_source(older.c.source) | scope.of_source(newer.c.source)).label("is_asked"),
            func.greatest(older.c.received_at, newer.c.received_at, type_=newer.c.received_at.type).label(
                "at"
            ),
        )
        .join_from(comparisons, older, older.c.id == comparisons.c.older_id)
        .join(newer, newer.c.id == comparisons.c.newer_id)
        .where(comparisons.c.tenant_id == scope.view.tenant_id)
        .subquery()
    )


def _find_rewritten(scope: ReportScope) -> Rows:
    """The latest rewrite of each copy."""
    pair = _pairs(scope).c
    return (
        select(
            *heading(pair.at, pair.copy_key, pair.source, listed(pair.verdict)),
            *pair["harness", "session_id", "line", "older_hash", "content_hash", "older_deleted", "deleted"],
            func.count().over(partition_by=pair.copy_key).label("rewrites"),
        )
        .where(~pair.across_sources, ~pair.agrees, pair.is_asked, scope.during(pair.at, pair.at))
        .ext(distinct_on(pair.copy_key))
        .order_by(pair.copy_key, pair.at.desc(), pair.id.desc())
    )


def _rewritten(row: FindingRow, _: ReportScope) -> Details:
    detail = {
        "rewritten": f"line {row.line} differs between two versions",
        "shortened": f"a later version lacks everything from line {row.line} on",
        "unreadable": "damaged bytes keep two versions from being compared: run `seshmagic check`",
    }[row.causes[0]]
    hashes = [format_hash(row.older_hash), format_hash(row.content_hash)]
    if deleted := list(compress(hashes, [row.older_deleted, row.deleted])):
        detail += "; the source has deleted one or both, which `seshmagic deletions restore` undoes"
    if row.rewrites > 1:
        detail += f"; this is the latest of {row.rewrites:,} rewrites"
    return {"count": row.rewrites, "detail": detail, "content_hashes": hashes, "deleted_hashes": deleted}


def _shared(scope: ReportScope, *, agree: bool) -> Rows:
    """One row a session, under the source of its longest copy."""
    pair = _pairs(scope).c
    verdict = pair.verdict
    cause = case(
        (func.bool_and(verdict == "identical"), "identical"),
        (func.bool_and(pair.agrees), "behind"),
        (func.bool_or(verdict == "unreadable"), "unreadable"),
        else_="diverged",
    )
    at = func.max(pair.at)
    return (
        select(
            *heading(at, pair.copy_key, pair.source, listed(cause)),
            *pair["harness", "session_id"],
            func.max(pair.last_activity_at).label("active_at"),
            *(
                func.array_agg(aggregate_order_by(column, pair.older_source)).label(name)
                for name, column in [
                    ("others", pair.older_source),
                    ("verdicts", verdict),
                    ("lines", pair.line),
                ]
            ),
        )
        .where(pair.across_sources, ~pair.older_deleted, ~pair.deleted)
        .group_by(*pair["copy_key", "source", "harness", "session_id"])
        .having(func.bool_and(pair.agrees) == agree, scope.during(at, at))
        .having(func.bool_or(pair.is_asked))
    )


def _copies(row: FindingRow, _: ReportScope) -> Details:
    states = {
        "identical": "is identical",
        "extended": "is an earlier state of it",
        "rewritten": "differs from line {} on",
        "unreadable": "cannot be compared, since stored bytes are damaged",
    }
    # Those that disagree come first, since a session can be on every runner of a fleet.
    others = sorted(
        zip(row.others, row.verdicts, row.lines, strict=True),
        key=lambda other: other[1] in ("identical", "extended"),
    )
    said = [f"the copy on {name} {states[verdict].format(line)}" for name, verdict, line in others]
    if len(said) > _DESCRIBED_COPIES:
        said[_DESCRIBED_COPIES:] = [f"and {len(said) - _DESCRIBED_COPIES:,} more"]
    return {"count": len(row.others) + 1, "detail": "; ".join(said), "other_sources": row.others}


def _find_secrets(scope: ReportScope) -> Rows:
    """A secret stays in every longer version, so each kind counts as often as in the version with most.

    Each side file has versions of its own, and adds its count to the transcript's.
    """
    versions, copies = scope.view.versions, scope.view.copies
    found = func.jsonb_each_text(versions.c.redactions).table_valued("key", "value").lateral()
    copy = "copy_key", "source", "harness", "session_id"
    side_file = case((versions.c.source_format.startswith(SIDE_FILE), versions.c.source_format))
    times = "received_at", "last_activity_at"
    of_file = (
        select(*versions.c[copy], found.c.key, func.max(cast(found.c.value, BigInteger)).label("amount"))
        .add_columns(*(func.max(each).label(each.name) for each in versions.c[times]))
        .select_from(versions.join(found, true()))
        # Spelled as in the index, which a bound parameter would not match.
        .where(versions.c.redactions != literal_column("'{}'"))
        .where(versions.c.copy_key.between(*key_range(scope.view.tenant_id)))
        .where(copies.c.key == versions.c.copy_key, scope.of_source(copies.c.source))
        .where(scope.until_now(versions.c.received_at))
        .group_by(*versions.c[copy], found.c.key, side_file)
        .subquery()
        .c
    )
    kind = (
        select(*of_file[copy], of_file.key, func.sum(of_file.amount).label("amount"))
        .add_columns(*(func.max(each).label(each.name) for each in of_file[times]))
        .group_by(*of_file[copy], of_file.key)
        .subquery()
        .c
    )
    at = func.max(kind.received_at)
    kinds = func.array_agg(aggregate_order_by(kind.key, kind.key), type_=ARRAY(Text))
    return (
        select(
            *heading(at, kind.copy_key, kind.source, kinds),
            *kind["harness", "session_id"],
            func.jsonb_object_agg(kind.key, kind.amount, type_=JSONB).label("amounts"),
            func.max(kind.last_activity_at).label("active_at"),
        )
        .group_by(*kind[copy])
        .having(scope.from_start(at))
    )


def _secrets(row: FindingRow, _: ReportScope) -> Details:
    secrets, total = dict(sorted(row.amounts.items())), sum(row.amounts.values())
    kinds = ", ".join(f"{kind} {amount:,}" for kind, amount in secrets.items())
    return {"count": total, "detail": f"{count(total, 'secret')} redacted: {kinds}", "secrets": secrets}


def _having(scope: ReportScope, counts: str) -> Subquery:
    """The latest readings in which a column of counts is not empty, however long ago they ended."""
    readings = scope.view.readings
    wanted = readings.c.is_latest, scope.of_source(readings.c.source), scope.until_now(readings.c.started_at)
    return select(readings).where(readings.c[counts] != literal_column("'{}'"), *wanted).subquery()


def _find_not_understood(scope: ReportScope) -> Rows:
    """One row for each version of a harness on a source, which leads to its newest such session."""
    read = _having(scope, "not_understood")
    group = read.c["source", "harness", "agent_version"]
    name = cast(func.json_build_array(*group), Text).label("name")
    each = func.jsonb_each_text(read.c.not_understood).table_valued("key", "value").lateral()
    of_type = (
        select(name, each.c.key, func.sum(cast(each.c.value, BigInteger)).label("amount"))
        .select_from(read.join(each, true()))
        .group_by(*group, each.c.key)
        .subquery()
    )
    types = (
        select(
            of_type.c.name,
            func.array_agg(aggregate_order_by(of_type.c.key, of_type.c.key), type_=ARRAY(Text)).label(
                "types"
            ),
            func.jsonb_object_agg(of_type.c.key, of_type.c.amount, type_=JSONB).label("amounts"),
        )
        .group_by(of_type.c.name)
        .subquery()
    )
    newest = (
        select(name, *group, *read.c["session_id", "last_activity_at"])
        .add_columns(func.count().over(partition_by=list(group)).label("sessions"))
        .ext(distinct_on(*group))
        .order_by(*group, read.c.last_activity_at.desc(), read.c.copy_key)
        .subquery()
    )
    return (
        select(*heading(newest.c.last_activity_at, newest.c.name, newest.c.source, types.c.types))
        .add_columns(*newest.c["harness", "session_id", "agent_version", "sessions"], types.c.amounts)
        .join_from(newest, types, types.c.name == newest.c.name)
        .where(scope.from_start(newest.c.last_activity_at))
    )


def _not_understood(row: FindingRow, _: ReportScope) -> Details:
    writer = f"{row.harness} {row.agent_version or 'of unknown version'}"
    detail = f"{count(row.sessions, 'session')} of {writer} with {by_type(row.amounts)}"
    return {"count": row.sessions, "detail": detail, "not_understood": row.amounts}


def _find_differing_totals(scope: ReportScope) -> Rows:
    read = _having(scope, "token_differences")
    counters = select(func.jsonb_object_keys(read.c.token_differences)).correlate(read).scalar_subquery()
    return select(
        *heading(
            read.c.last_activity_at, read.c.copy_key, read.c.source, func.array(counters, type_=ARRAY(Text))
        ),
        *read.c["harness", "session_id", "agent_version", "token_differences"],
    ).where(scope.from_start(read.c.last_activity_at))


def _differing_totals(row: FindingRow, _: ReportScope) -> Details:
    differences = ", ".join(f"{name} {amount:+,}" for name, amount in sorted(row.token_differences.items()))
    detail = f"the harness's totals less the hub's: {differences}"
    return {"count": len(row.token_differences), "detail": detail, "token_differences": row.token_differences}


_of_copies = partial(Check, describe=_copies, state=("others", "verdicts", "lines"), active_at="active_at")
CHECKS = (
    Check("rewritten_transcript", _find_rewritten, _rewritten, recurs=True),
    _of_copies("diverged_session", partial(_shared, agree=False)),
    Check(
        "redacted_secrets", _find_secrets, _secrets, state=("amounts",), active_at="active_at", recurs=True
    ),
    Check("not_understood", _find_not_understood, _not_understood, state=(), active_at="at"),
    Check(
        "totals_differ",
        _find_differing_totals,
        _differing_totals,
        state=("token_differences",),
        active_at="at",
    ),
    _of_copies("shared_session", partial(_shared, agree=True)),
)
