"""A run's working data, in a scratch SQLite file, so that no stage holds all rows and tasks pass only its path.

A row refers to its request by key, and so does the request's outcome: a completion or an error.
"""

import errno
import functools
import json
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from prefect_evals.dataset.prompts.clusters import Asked
from prefect_evals.dataset.sources import Record
from prefect_evals.engines.worker.protocol import Completion, Request, WorkloadSize
from prefect_evals.planning.run_records import (
    OutcomeColumns,
    PackedRequest,
    PlannedRow,
    RawReply,
    RequestColumns,
    RequestCounts,
    RowId,
    UnscoredRow,
    outcome_columns,
    request_columns,
    unscored_row,
)
from prefect_evals.scoring.drift import SequenceLogProbs
from prefect_evals.utils.json_text import dumps, loads, storable

_ROW_COLUMNS = RowId._fields + PlannedRow._fields
_TABLES = f"""
PRAGMA synchronous = OFF;
PRAGMA cache_size = -65536;
CREATE TABLE IF NOT EXISTS identities (benchmark, identity, place, count, PRIMARY KEY (benchmark, identity));
CREATE TABLE IF NOT EXISTS samples (benchmark, position, id, place, input, PRIMARY KEY (benchmark, position));
CREATE TABLE IF NOT EXISTS rows ({", ".join(_ROW_COLUMNS)}, PRIMARY KEY ({", ".join(RowId._fields)}));
CREATE TABLE IF NOT EXISTS requests ({", ".join(RequestColumns._fields)}, PRIMARY KEY (key));
CREATE TABLE IF NOT EXISTS outcomes ({", ".join(OutcomeColumns._fields)}, error, PRIMARY KEY (key));
CREATE TABLE IF NOT EXISTS stored (key PRIMARY KEY);
CREATE TABLE IF NOT EXISTS disputed (key PRIMARY KEY);
CREATE TABLE IF NOT EXISTS batches_damaged (path PRIMARY KEY);
CREATE TABLE IF NOT EXISTS batches_read (uri PRIMARY KEY);
CREATE INDEX IF NOT EXISTS requests_by_fingerprint ON requests (fingerprint);
"""
_MISSING = "FROM requests WHERE fingerprint = ? AND key NOT IN (SELECT key FROM outcomes)"
_WITH_ID = "WHERE (benchmark, candidate, position, repeat) = (?, ?, ?, ?)"


@functools.cache
def _values(columns: tuple[str, ...]) -> str:
    return f"({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


class RunDB:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._write, self._write_many = connection.execute, connection.executemany
        self._cursors: weakref.WeakSet[sqlite3.Cursor] = weakref.WeakSet()

    def close(self) -> None:
        """A cursor that is half read would keep its lock, past its connection, until it is collected."""
        for cursor in list(self._cursors):
            cursor.close()

    def _read(self, select: str, values: Sequence[object] | Mapping[str, object] = ()) -> sqlite3.Cursor:
        cursor = self._connection.execute(select, values)
        self._cursors.add(cursor)
        return cursor

    def _count(self, select: str, *values: object) -> int:
        return int(self._read(select, values).fetchone()[0])

    # Samples

    def count_identity(self, benchmark: str, identity: str, place: str) -> tuple[int, str]:
        """Return how many earlier samples had this identity, and the place of the first."""
        insert = "INSERT OR IGNORE INTO identities VALUES (?, ?, ?, 0)"
        if self._write(insert, (benchmark, identity, storable(place))).rowcount:
            return 0, place
        condition = "WHERE benchmark = ? AND identity = ?"
        self._write(f"UPDATE identities SET count = count + 1 {condition}", (benchmark, identity))
        found = self._read(f"SELECT count, place FROM identities {condition}", (benchmark, identity)).fetchone()
        return found["count"], found["place"]

    def add_sample(self, benchmark: str, position: int, sample_id: str, record: Record) -> None:
        values = (benchmark, position, sample_id, storable(record.place), dumps(record.fields))
        self._write("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", values)

    def samples(self, benchmark: str) -> Iterator[tuple[str, Record]]:
        select = "SELECT id, place, input FROM samples WHERE benchmark = ? ORDER BY position"
        for sample_id, place, fields in self._read(select, (benchmark,)):
            yield sample_id, Record(place, loads(fields))

    def records(self, benchmark: str) -> Iterator[Record]:
        return (record for _, record in self.samples(benchmark))

    def index_sample_ids(self) -> None:
        """For `expectation`. Most runs never look a sample up by its id."""
        self._write("CREATE INDEX IF NOT EXISTS samples_by_id ON samples (benchmark, id)")

    # Rows

    def add_row(self, row_id: RowId, row: PlannedRow) -> None:
        values = [storable(value) if isinstance(value, str) else value for value in row]
        self._write(f"INSERT INTO rows {_values(_ROW_COLUMNS)}", (*row_id, *values))

    def fail_other_samples(self, benchmark: str, candidate: str, error: str) -> None:
        """Those on which the candidate has no row."""
        insert = """INSERT OR IGNORE INTO rows (benchmark, candidate, position, repeat, error)
                    SELECT benchmark, ?, position, 0, ? FROM samples WHERE benchmark = ?"""
        self._write(insert, (candidate, error, benchmark))

    def expectation(self, benchmark: str, candidate: str, sample_id: str) -> list[tuple[int, str | None, str | None]]:
        """The position of the sample with this id, if any, and the `target` and `expected` of its row."""
        select = """SELECT position, target, expected FROM samples CROSS JOIN rows USING (benchmark, position)
                    WHERE (benchmark, id, candidate, repeat) = (?, ?, ?, 0)"""
        return self._read(select, (benchmark, sample_id, candidate)).fetchall()

    def asked(self, benchmark: str, candidate: str) -> Iterator[Asked]:
        select = """SELECT input, prompt, target FROM rows JOIN samples USING (benchmark, position)
                    WHERE (benchmark, candidate, repeat) = (?, ?, 0) ORDER BY position"""
        return map(Asked._make, self._read(select, (benchmark, candidate)))

    def rows(self, benchmark: str, candidate: str | None = None) -> Iterator[UnscoredRow]:
        """A candidate's rows, or all, in the order of the data."""
        select = f"""
            SELECT benchmark, candidate, id, position, repeat, input, prompt, target, expected, truncated,
                   stop, output_tokens, logprobs, only_reasoned,
                   coalesce(rows.output, outcomes.output) AS output,
                   coalesce(rows.error, outcomes.error) AS error,
                   coalesce(rows.finish_reason, outcomes.finish_reason, 'unknown') AS finish_reason,
                   coalesce(rows.prompt_tokens, outcomes.prompt_tokens) AS prompt_tokens,
                   coalesce(rows.likelihoods, outcomes.likelihoods) AS likelihoods,
                   coalesce(rows.transcript, outcomes.transcript) AS transcript
            FROM rows JOIN samples USING (benchmark, position) LEFT JOIN outcomes USING (key)
            WHERE benchmark = :benchmark {"AND candidate = :candidate" if candidate else ""}
            ORDER BY position, repeat"""
        return map(unscored_row, self._read(select, {"benchmark": benchmark, "candidate": candidate}))

    def reply(self, row_id: RowId) -> RawReply | None:
        select = f"""SELECT prompt, outcomes.output, outcomes.finish_reason, coalesce(rows.error, outcomes.error)
                     FROM rows LEFT JOIN outcomes USING (key) {_WITH_ID}"""
        found = self._read(select, row_id).fetchone()
        return RawReply(*found) if found else None

    def logprobs(self, row_id: RowId) -> SequenceLogProbs | None:
        """Of all the texts that the row's request scored."""
        select = f"SELECT outcomes.likelihoods, output_tokens FROM rows JOIN outcomes USING (key) {_WITH_ID}"
        found = self._read(select, row_id).fetchone()
        if not (found and found["likelihoods"]):
            return None
        sums, _, top_tokens = json.loads(found["likelihoods"])
        return None if top_tokens is None else SequenceLogProbs(sum(sums), found["output_tokens"], top_tokens)

    def request_counts(self, benchmark: str | None = None, candidate: str | None = None) -> RequestCounts:
        select = """SELECT count(DISTINCT CASE WHEN fresh THEN rows.key END) AS generated,
                           count(DISTINCT CASE WHEN outcomes.key IS NULL THEN rows.key END) AS missing,
                           count(CASE WHEN outcomes.error IS NULL THEN rows.key END) AS requested,
                           count(coalesce(rows.error, outcomes.error)) AS failed
                    FROM rows LEFT JOIN outcomes USING (key)
                    WHERE :benchmark IS NULL OR (benchmark = :benchmark AND candidate = :candidate)"""
        counts = self._read(select, {"benchmark": benchmark, "candidate": candidate}).fetchone()
        reused = counts["requested"] - counts["generated"] - counts["missing"]
        return RequestCounts(
            generated=counts["generated"], missing=counts["missing"], reused=reused, failed=counts["failed"]
        )

    # Requests

    def add_request(self, fingerprint: str, request: Request) -> None:
        """Equal requests share a key, so they are generated once."""
        insert = f"INSERT OR IGNORE INTO requests {_values(RequestColumns._fields)}"
        self._write(insert, request_columns(fingerprint, request))

    def wants_any(self, keys: list[str]) -> bool:
        select = "SELECT 1 FROM json_each(?) AS stored CROSS JOIN requests ON requests.key = stored.value LIMIT 1"
        return self._read(select, (json.dumps(keys),)).fetchone() is not None

    def workload(self, fingerprints: list[str]) -> WorkloadSize:
        """Over all their requests, whether or not they have an outcome."""
        select = """SELECT max(max(prompt_tokens, context)) AS prompt_tokens,
                           max(new_tokens) AS new_tokens,
                           max(max(prompt_tokens + new_tokens, context)) AS total_tokens,
                           max(has_schema) AS has_schemas,
                           max(beams) AS beams,
                           max(has_logprobs) AS has_logprobs,
                           max(is_scoring) AS any_scores,
                           min(is_scoring) AS all_score
                    FROM requests WHERE fingerprint IN (SELECT value FROM json_each(?))"""
        most = self._read(select, (json.dumps(fingerprints),)).fetchone()
        return WorkloadSize(
            prompt_tokens=most["prompt_tokens"] or 0,
            new_tokens=most["new_tokens"] or 0,
            total_tokens=most["total_tokens"] or 0,
            has_schemas=bool(most["has_schemas"]),
            beams=most["beams"] or 1,
            has_logprobs=bool(most["has_logprobs"]),
            scores=bool(most["any_scores"]),
            generates=not most["all_score"],
        )

    def count_missing(self, fingerprint: str) -> int:
        return self._count(f"SELECT count(*) {_MISSING}", fingerprint)

    def weigh_missing(self, fingerprint: str) -> int:
        return self._count(f"SELECT total(weight) {_MISSING}", fingerprint)

    def missing_requests(self, fingerprint: str) -> Iterator[PackedRequest]:
        select = f"SELECT key, tokens, settings, weight, key IN (SELECT key FROM stored) {_MISSING} ORDER BY tokens"
        return map(PackedRequest._make, self._read(select, (fingerprint,)))

    def completed_requests(self) -> Iterator[tuple[str, str]]:
        """The fingerprint and the key of each."""
        return self._read("SELECT fingerprint, key FROM requests JOIN outcomes USING (key) WHERE error IS NULL")

    # Outcomes

    def add_completions(self, completions: list[Completion], *, fresh: bool) -> None:
        """Of several completions of one request, the first stays. Those of other runs' requests are left out."""
        columns, others = ", ".join(OutcomeColumns._fields), ", ".join("?" * (len(OutcomeColumns._fields) - 1))
        insert = f"INSERT OR IGNORE INTO outcomes ({columns}) SELECT ?, {others} FROM requests WHERE key = ?1"
        added = self._write_many(insert, (outcome_columns(completion, fresh) for completion in completions))
        if added.rowcount < len(completions):
            self._write_many(
                "INSERT OR IGNORE INTO disputed SELECT key FROM outcomes WHERE key = ? AND output != ?",
                ((completion.key, completion.text) for completion in completions),
            )

    def count_disputed(self) -> int:
        """The requests for which the store has several completions that differ."""
        return self._count("SELECT count(*) FROM disputed WHERE key NOT IN stored")

    def mark_stored(self, completions: Iterable[Completion]) -> None:
        """For a fresh run, which generates these again but must not give the store a second completion."""
        self._write_many("INSERT OR IGNORE INTO stored VALUES (?)", ((completion.key,) for completion in completions))

    def add_failures(self, errors: Mapping[str, str]) -> None:
        self._write_many("INSERT OR IGNORE INTO outcomes (key, error) VALUES (?, ?)", errors.items())

    def fail_missing(self, fingerprint: str, error: str) -> None:
        self._write(f"INSERT INTO outcomes (key, error) SELECT key, ? {_MISSING}", (error, fingerprint))

    def has_failed_requests(self) -> bool:
        return self._read("SELECT 1 FROM outcomes WHERE error IS NOT NULL LIMIT 1").fetchone() is not None

    # The store's batches

    def has_read(self, batch: str) -> bool:
        return self._read("SELECT 1 FROM batches_read WHERE uri = ?", (storable(batch),)).fetchone() is not None

    def mark_read(self, batch: str) -> None:
        self._write("INSERT INTO batches_read VALUES (?)", (storable(batch),))

    def forget_reads(self) -> None:
        """For new requests, whose completions may lie in batches that were passed over."""
        self._write("DELETE FROM batches_read")

    def mark_damaged(self, path: str) -> None:
        self._write("INSERT OR IGNORE INTO batches_damaged VALUES (?)", (path,))

    def damaged_batches(self) -> list[str]:
        return [path for (path,) in self._read("SELECT path FROM batches_damaged")]


@contextmanager
def open_run_db(path: Path) -> Iterator[RunDB]:
    """One thread at a time."""
    try:
        with FileLock(path.with_suffix(".lock")), closing(sqlite3.connect(path)) as connection:
            connection.row_factory = sqlite3.Row
            connection.executescript(_TABLES)
            with closing(RunDB(connection)) as run_db:
                yield run_db
            connection.commit()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
            raise
        raise OSError(errno.ENOSPC, "No space left for the run's working files (see TMPDIR)", str(path)) from None
