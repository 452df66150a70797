"""A run's working data, in a scratch SQLite file, so that no stage holds all rows and tasks pass only its path."""

import errno
import json
import sqlite3
import struct
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from prefect_evals.dataset.prompts.clusters import Asked
from prefect_evals.dataset.sources import Record
from prefect_evals.engines.worker.protocol import Completion, Request, WorkloadSize
from prefect_evals.utils.json_text import dumps, loads, storable

_TABLES = """
PRAGMA synchronous = OFF;
PRAGMA cache_size = -65536;
CREATE TABLE IF NOT EXISTS identities (benchmark, identity, place, count, PRIMARY KEY (benchmark, identity));
CREATE TABLE IF NOT EXISTS samples (benchmark, position, id, place, input, PRIMARY KEY (benchmark, position));
CREATE TABLE IF NOT EXISTS rows (
    benchmark, candidate, position, repeat, target, prompt, prompt_tokens, truncated, key, output, error, expected,
    finish_reason, likelihoods, transcript, PRIMARY KEY (benchmark, candidate, position, repeat)
);
CREATE TABLE IF NOT EXISTS requests (key PRIMARY KEY, generator, tokens, settings);
CREATE TABLE IF NOT EXISTS outcomes (
    key PRIMARY KEY, fresh, output, finish_reason, stop, prompt_tokens, output_tokens, logprobs, error, likelihoods,
    transcript, only_reasoned
);
CREATE TABLE IF NOT EXISTS stored (key PRIMARY KEY);
CREATE TABLE IF NOT EXISTS disputed (key PRIMARY KEY);
CREATE TABLE IF NOT EXISTS batches_damaged (path PRIMARY KEY);
CREATE TABLE IF NOT EXISTS batches_read (uri PRIMARY KEY);
CREATE INDEX IF NOT EXISTS requests_by_generator ON requests (generator);
"""
_UNANSWERED = "FROM requests WHERE generator = ? AND key NOT IN (SELECT key FROM outcomes)"
# A token of a text to score takes about six characters.
_WEIGHT = """length(tokens) / 4 + coalesce(
    length(json_extract(settings, '$.continuations')) / 6, json_extract(settings, '$.max_tokens'))"""

_UNSET = {name: value for name, value in vars(Request("", [], 0)).items() if name not in ("key", "token_ids")}


class PlannedRow(NamedTuple):
    """A row before generation. It has a request's `key`, an `output` from the data, or an `error`."""

    target: str | None = None
    prompt: str | None = None
    prompt_tokens: int | None = None
    truncated: bool = False
    key: str | None = None
    output: str | None = None
    error: str | None = None
    expected: str | None = None
    """As JSON, where it is more than the target."""
    finish_reason: str | None = None
    """This and the rest come with an `output` from a stored version."""
    likelihoods: str | None = None
    transcript: str | None = None


class PackedRequest(NamedTuple):
    """A request as the run database and the shards hold it."""

    key: str
    tokens: bytes
    settings: str
    weight: int
    """Its prompt's tokens, and the most that it may add."""
    is_stored: bool
    """A fresh run asks for what the store has already."""

    def unpack(self) -> Request:
        token_ids = struct.unpack(f">{len(self.tokens) // 4}I", self.tokens)
        return Request(self.key, list(token_ids), **json.loads(self.settings))


class RunDB:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._write, self._sql_many = connection.execute, connection.executemany
        self._cursors: weakref.WeakSet[sqlite3.Cursor] = weakref.WeakSet()

    def close(self) -> None:
        """A cursor that is half read would keep its lock, past its connection, until it is collected."""
        for cursor in list(self._cursors):
            cursor.close()

    def _sql(self, statement: str, values: Any = ()) -> sqlite3.Cursor:
        self._cursors.add(cursor := self._connection.execute(statement, values))
        return cursor

    def count_identity(self, benchmark: str, identity: str, place: str) -> tuple[int, str]:
        """Return how many earlier samples had this identity, and the place of the first."""
        insert = "INSERT OR IGNORE INTO identities VALUES (?, ?, ?, 0)"
        if self._write(insert, (benchmark, identity, storable(place))).rowcount:
            return 0, place
        self._write(
            "UPDATE identities SET count = count + 1 WHERE benchmark = ? AND identity = ?", (benchmark, identity)
        )
        select = "SELECT count, place FROM identities WHERE benchmark = ? AND identity = ?"
        count, first_place = self._sql(select, (benchmark, identity)).fetchone()
        return count, first_place

    def add_sample(self, benchmark: str, position: int, sample_id: str, record: Record) -> None:
        values = (benchmark, position, sample_id, storable(record.place), dumps(record.fields))
        self._write("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", values)

    def samples(self, benchmark: str) -> Iterator[tuple[str, Record]]:
        select = "SELECT id, place, input FROM samples WHERE benchmark = ? ORDER BY position"
        for sample_id, place, fields in self._sql(select, (benchmark,)):
            yield sample_id, Record(place, loads(fields))

    def add_row(self, benchmark: str, candidate: str, position: int, repeat: int, row: PlannedRow) -> None:
        values = [storable(value) if isinstance(value, str) else value for value in row]
        identity = (benchmark, candidate, position, repeat)
        self._write("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*identity, *values))

    def fail_other_samples(self, benchmark: str, candidate: str, error: str) -> None:
        """Those on which the candidate has no row."""
        insert = """INSERT OR IGNORE INTO rows (benchmark, candidate, position, repeat, error)
                    SELECT benchmark, ?, position, 0, ? FROM samples WHERE benchmark = ?"""
        self._write(insert, (candidate, error, benchmark))

    def expectation(self, benchmark: str, candidate: str, sample_id: str) -> list[tuple[int, str | None, str | None]]:
        """The position of the sample with this id, if any, and the `target` and `expected` of its row."""
        self._write("CREATE INDEX IF NOT EXISTS samples_by_id ON samples (benchmark, id)")
        select = """SELECT position, target, expected FROM samples CROSS JOIN rows USING (benchmark, position)
                    WHERE (benchmark, id, candidate, repeat) = (?, ?, ?, 0)"""
        return self._sql(select, (benchmark, sample_id, candidate)).fetchall()

    def asked(self, benchmark: str, candidate: str) -> Iterator[Asked]:
        select = """SELECT input, prompt, target FROM rows JOIN samples USING (benchmark, position)
                    WHERE (benchmark, candidate, repeat) = (?, ?, 0) ORDER BY position"""
        return map(Asked._make, self._sql(select, (benchmark, candidate)))

    def add_request(self, generator: str, request: Request) -> None:
        """Equal requests share a key, so they are generated once."""
        settings = {name: value for name, value in vars(request).items() if value != _UNSET.get(name, value)}
        # Big-endian, so that sorting the bytes brings shared prefixes together.
        tokens = struct.pack(f">{len(request.token_ids)}I", *request.token_ids)
        values = (request.key, generator, tokens, json.dumps(settings))
        self._write("INSERT OR IGNORE INTO requests VALUES (?, ?, ?, ?)", values)

    def wants_any(self, keys: list[str]) -> bool:
        select = "SELECT 1 FROM json_each(?) AS stored CROSS JOIN requests ON requests.key = stored.value LIMIT 1"
        return self._sql(select, (json.dumps(keys),)).fetchone() is not None

    def add_completions(self, completions: list[Completion], *, fresh: bool) -> None:
        """Of several answers to one request, the first stays."""
        added = self._sql_many(
            "INSERT OR IGNORE INTO outcomes SELECT key, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?, ? FROM requests WHERE key = ?",
            (
                (fresh, a.text, a.finish_reason, a.stop, a.counted_prompt, a.output_tokens, *_details(a), a.key)
                for a in completions
            ),
        )
        if added.rowcount < len(completions):
            self._sql_many(
                "INSERT OR IGNORE INTO disputed SELECT key FROM outcomes WHERE key = ? AND output != ?",
                ((completion.key, completion.text) for completion in completions),
            )

    def count_disputed(self) -> int:
        """The requests to which the store has several answers that differ."""
        return int(self._sql("SELECT count(*) FROM disputed WHERE key NOT IN stored").fetchone()[0])

    def answered_requests(self) -> Iterator[tuple[str, str]]:
        """The generator and the key of each."""
        return self._sql("SELECT generator, key FROM requests JOIN outcomes USING (key) WHERE error IS NULL")

    def mark_stored(self, completions: Iterable[Completion]) -> None:
        """For a fresh run, which generates these again but must not give the store a second answer."""
        self._sql_many("INSERT OR IGNORE INTO stored VALUES (?)", ((completion.key,) for completion in completions))

    def has_read(self, batch: str) -> bool:
        return self._sql("SELECT 1 FROM batches_read WHERE uri = ?", (storable(batch),)).fetchone() is not None

    def mark_read(self, batch: str) -> None:
        self._sql("INSERT INTO batches_read VALUES (?)", (storable(batch),))

    def mark_damaged(self, path: str) -> None:
        self._sql("INSERT OR IGNORE INTO batches_damaged VALUES (?)", (path,))

    def damaged_batches(self) -> list[str]:
        return [path for (path,) in self._sql("SELECT path FROM batches_damaged")]

    def forget_reads(self) -> None:
        """For new requests, whose answers may lie in batches that were passed over."""
        self._sql("DELETE FROM batches_read")

    def workload(self, generators: list[str]) -> WorkloadSize:
        """Over all their requests, answered or not."""
        select = """SELECT max(prompt), max(new), max(prompt + new), count(schema), max(beams), count(logprobs),
                           count(scored), count(*) - count(scored), max(reach) FROM (
                        SELECT length(tokens) / 4 AS prompt, json_extract(settings, '$.max_tokens') AS new,
                               json_extract(settings, '$.json_schema') AS schema,
                               json_extract(settings, '$.beams') AS beams,
                               json_extract(settings, '$.logprobs') AS logprobs,
                               json_type(settings, '$.continuations') AS scored,
                               json_extract(json_extract(settings, '$.loop'), '$.reach') AS reach
                        FROM requests WHERE generator IN (SELECT value FROM json_each(?)))"""
        found = self._sql(select, (json.dumps(generators),)).fetchone()
        prompt, new, total, schemas, beams, logprobs, scored, generated, reach = found
        # A conversation may grow to the whole context.
        prompt, total = (max(each or 0, reach or 0) for each in (prompt, total))
        workload = WorkloadSize(prompt, new or 0, total, schemas > 0, beams or 1, logprobs > 0)
        return workload._replace(scores=scored > 0, generates=generated > 0 or not scored)

    def add_failures(self, errors: Mapping[str, str]) -> None:
        self._sql_many("INSERT OR IGNORE INTO outcomes (key, error) VALUES (?, ?)", errors.items())

    def fail_unanswered(self, generator: str, error: str) -> None:
        self._sql(f"INSERT INTO outcomes (key, error) SELECT key, ? {_UNANSWERED}", (error, generator))

    def has_failed_requests(self) -> bool:
        return self._sql("SELECT 1 FROM outcomes WHERE error IS NOT NULL LIMIT 1").fetchone() is not None

    def count_unanswered(self, generator: str) -> int:
        return int(self._sql(f"SELECT count(*) {_UNANSWERED}", (generator,)).fetchone()[0])

    def weigh_unanswered(self, generators: list[str]) -> tuple[int, int]:
        """Their number and their whole weight."""
        sums = [
            self._sql(f"SELECT count(*), total({_WEIGHT}) {_UNANSWERED}", (each,)).fetchone() for each in generators
        ]
        return sum(count for count, _ in sums), int(sum(weight for _, weight in sums))

    def unanswered(self, generator: str) -> Iterator[PackedRequest]:
        select = f"SELECT key, tokens, settings, {_WEIGHT}, key IN (SELECT key FROM stored) {_UNANSWERED} ORDER BY 2"
        return map(PackedRequest._make, self._sql(select, (generator,)))

    def request_counts(self, benchmark: str | None = None, candidate: str | None = None) -> dict[str, int]:
        """Rows by what became of them. Of several rows with one new request, one is generated and the rest reused."""
        generated, missing, asked, failed = self._sql(
            """SELECT count(DISTINCT CASE WHEN fresh THEN r.key END),
                      count(DISTINCT CASE WHEN o.key IS NULL THEN r.key END),
                      count(CASE WHEN o.error IS NULL THEN r.key END),
                      count(coalesce(r.error, o.error))
               FROM rows r LEFT JOIN outcomes o USING (key)
               WHERE :benchmark IS NULL OR (benchmark = :benchmark AND candidate = :candidate)""",
            {"benchmark": benchmark, "candidate": candidate},
        ).fetchone()
        return {"generated": generated, "missing": missing, "reused": asked - generated - missing, "failed": failed}

    def outcome(self, *identity: str | int) -> list[tuple[str | None, str | None, str | None, str | None]]:
        """The prompt, output, finish reason and error of the row with this identity, if any."""
        select = """SELECT prompt, o.output, o.finish_reason, coalesce(r.error, o.error)
                    FROM rows r LEFT JOIN outcomes o USING (key)
                    WHERE (benchmark, candidate, position, repeat) = (?, ?, ?, ?)"""
        return self._sql(select, identity).fetchall()

    def odds(self, *identity: str | int) -> tuple[float, int, int] | None:
        """Of the texts that such a row scored: their log-likelihood, their tokens, and how many were likeliest."""
        select = """SELECT o.likelihoods, output_tokens FROM rows JOIN outcomes o USING (key)
                    WHERE (benchmark, candidate, position, repeat) = (?, ?, ?, ?) AND o.likelihoods IS NOT NULL"""
        for likelihoods, tokens in self._sql(select, identity).fetchall():
            sums, _, top_tokens = json.loads(likelihoods)
            if top_tokens is not None:
                return sum(sums), tokens, top_tokens
        return None

    def rows(self, benchmark: str, candidate: str | None = None) -> Iterator[dict[str, Any]]:
        """A candidate's rows, or all, in the order of the data."""
        cursor = self._sql(
            f"""SELECT benchmark, candidate, id AS sample_id, repeat, input, prompt,
                      coalesce(r.output, o.output) AS output, target,
                      CASE WHEN coalesce(r.error, o.error) IS NULL
                           THEN coalesce(r.finish_reason, o.finish_reason, 'unknown') ELSE 'error' END AS finish_reason,
                      stop, coalesce(r.error, o.error) AS error,
                      coalesce(r.prompt_tokens, o.prompt_tokens) AS prompt_tokens, output_tokens, truncated, logprobs,
                      coalesce(r.likelihoods, o.likelihoods) AS likelihoods, position, expected, only_reasoned,
                      coalesce(r.transcript, o.transcript) AS transcript
               FROM rows r JOIN samples USING (benchmark, position) LEFT JOIN outcomes o USING (key)
               WHERE benchmark = :benchmark {"AND candidate = :candidate" if candidate else ""}
               ORDER BY position, repeat""",
            {"benchmark": benchmark, "candidate": candidate},
        )
        columns = [column[0] for column in cursor.description]
        for values in cursor:
            row = dict(zip(columns, values, strict=True))
            token_ids, logprobs = json.loads(row["logprobs"]) if row["logprobs"] else (None, None)
            scored = row.pop("likelihoods")
            row["loglikelihoods"], row["greedy"], _ = json.loads(scored) if scored else (None, None, None)
            yield row | {"truncated": bool(row["truncated"]), "token_ids": token_ids, "logprobs": logprobs}


def _details(completion: Completion) -> tuple[str | bool | None, ...]:
    return (
        None if completion.logprobs is None else json.dumps([completion.token_ids, completion.logprobs]),
        None
        if completion.loglikelihoods is None
        else json.dumps([completion.loglikelihoods, completion.greedy, completion.top_tokens]),
        completion.transcript,
        completion.only_reasoned,
    )


@contextmanager
def open_run_db(path: Path) -> Iterator[RunDB]:
    """One thread at a time."""
    try:
        with FileLock(path.with_suffix(".lock")), closing(sqlite3.connect(path)) as connection:
            connection.executescript(_TABLES)
            with closing(RunDB(connection)) as run_db:
                yield run_db
            connection.commit()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
            raise
        raise OSError(errno.ENOSPC, "No space left for the run's working files (see TMPDIR)", str(path)) from None
