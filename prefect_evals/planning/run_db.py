"""A run's working data, in a scratch SQLite file, so that no stage holds all rows and tasks pass only its path.

A row refers to its request by key, and so does the request's outcome: a completion or an error.
"""

import functools
import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from prefect_evals.dataset.prompts.clusters import Asked
from prefect_evals.dataset.sources import Record
from prefect_evals.engines.worker.protocol import Completion, Request, WorkloadSize
from prefect_evals.planning.request_queue import RequestQueue
from prefect_evals.planning.run_records import (
    Cells,
    OutcomeColumns,
    Pair,
    PlannedBatch,
    PlannedRow,
    RawReply,
    RequestColumns,
    RequestCounts,
    RowId,
    SizeColumns,
    StoredSample,
    UnscoredRow,
    outcome_columns,
    unscored_row,
)
from prefect_evals.planning.run_tables import AT_POSITIONS, IS_MISSING, LISTED, ROW_COLUMNS, TABLES, Tables
from prefect_evals.planning.scratch_db import connected, kept_open
from prefect_evals.scoring.drift import KeptDistributions, SequenceLogProbs

_ANSWERED = "FROM requests JOIN outcomes USING (key) WHERE fingerprint = ?"
_WITH_ID = "WHERE (benchmark, candidate, position, repeat) = (?, ?, ?, ?)"
_OUTCOME_OF_ROW = f"FROM rows JOIN outcomes USING (key) {_WITH_ID}"
# In the order of `FoundRow`.
_FOUND_ROWS = """
    SELECT benchmark, candidate, id, position, repeat, input, prompt, target, expected, truncated,
           stop, output_tokens, logprobs, only_reasoned, reasoning, gave_reason, prompt_cut, served_model,
           coalesce(rows.output, outcomes.output),
           coalesce(rows.error, outcomes.error),
           coalesce(rows.finish_reason, outcomes.finish_reason, 'unknown'),
           coalesce(rows.prompt_tokens, outcomes.prompt_tokens),
           coalesce(rows.likelihoods, outcomes.likelihoods),
           coalesce(rows.transcript, outcomes.transcript),
           coalesce(rows.extras, outcomes.extras),
           seconds, media
    FROM rows CROSS JOIN samples USING (benchmark, position) LEFT JOIN outcomes USING (key)"""


@functools.cache
def _values(columns: tuple[str, ...]) -> str:
    return f"({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


class RunDB(Tables):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        self.queue = RequestQueue(connection)

    def close(self) -> None:
        self.queue.close()
        super().close()

    # Samples

    def count_identities(self, benchmark: str, samples: list[StoredSample]) -> dict[int, tuple[int, str]]:
        """By position, for those whose id is not new: how many earlier samples had it, and the place of the first."""
        insert = "INSERT OR IGNORE INTO identities VALUES (?, ?, ?, ?, 0)"
        added = self._write_many(insert, [(benchmark, sample.id, sample.position, sample.place) for sample in samples])
        copies = {}
        condition = "WHERE benchmark = ? AND identity = ? AND position < ?"
        for sample in samples if added.rowcount < len(samples) else ():
            values = (benchmark, sample.id, sample.position)
            if self._write(f"UPDATE identities SET count = count + 1 {condition}", values).rowcount:
                copies[sample.position] = self._read(
                    f"SELECT count, place FROM identities {condition}", values
                ).fetchone()
        return copies

    def add_samples(self, benchmark: str, samples: list[StoredSample]) -> None:
        self._write_many("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", [(benchmark, *sample) for sample in samples])

    def samples(self, benchmark: str) -> Iterator[StoredSample]:
        select = "SELECT position, id, place, input FROM samples WHERE benchmark = ? ORDER BY position"
        return map(StoredSample._make, self._read(select, (benchmark,)))

    def samples_between(self, benchmark: str, start: int, stop: int) -> list[StoredSample]:
        select = """SELECT position, id, place, input FROM samples
                    WHERE benchmark = ? AND position >= ? AND position < ? ORDER BY position"""
        return list(map(StoredSample._make, self._read(select, (benchmark, start, stop))))

    def records(self, benchmark: str) -> Iterator[Record]:
        return (sample.record for sample in self.samples(benchmark))

    def index_sample_ids(self) -> None:
        """For `expectation`. Most runs never look a sample up by its id."""
        self._write("CREATE INDEX IF NOT EXISTS samples_by_id ON samples (benchmark, id)")

    # Rows

    def add_planned(self, planned: PlannedBatch) -> None:
        """Equal requests share a key, so they are generated once."""
        self._write_many(f"INSERT INTO rows {_values(ROW_COLUMNS)}", planned.rows)
        self._write_many(f"INSERT OR IGNORE INTO requests {_values(RequestColumns._fields)}", planned.requests)
        self._write_many(f"INSERT OR IGNORE INTO sizes {_values(SizeColumns._fields)}", planned.sizes)

    def add_row(self, row_id: RowId, row: PlannedRow) -> None:
        planned = PlannedBatch()
        planned.add_row(row_id, row)
        self.add_planned(planned)

    def last_row(self) -> int:
        """Rows that are added later have higher numbers."""
        return self._count("SELECT coalesce(max(rowid), 0) FROM rows")

    def remove_rows(self, pair: Pair, positions: list[int]) -> None:
        self._write(f"DELETE FROM rows WHERE {AT_POSITIONS}", (*pair, json.dumps(positions)))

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

    def rows(
        self, benchmark: str, candidate: str | None = None, positions: list[int] | None = None
    ) -> Iterator[UnscoredRow]:
        """A candidate's rows, or all, in the order of the data."""
        if candidate and positions is not None:
            return map(unscored_row, self.found_rows((benchmark, candidate), positions))
        of_candidate = "AND candidate = :candidate" if candidate else ""
        select = f"{_FOUND_ROWS} WHERE benchmark = :benchmark {of_candidate} ORDER BY position, repeat"
        return map(unscored_row, self._read(select, {"benchmark": benchmark, "candidate": candidate}))

    def found_rows(self, pair: Pair, positions: list[int]) -> Iterator[Cells]:
        select = f"{_FOUND_ROWS} WHERE {AT_POSITIONS} ORDER BY position, repeat"
        return self._read(select, (*pair, json.dumps(positions)))

    def unanswered(self, pair: Pair, positions: list[int]) -> list[int]:
        """Those of the samples that have a request with no outcome."""
        select = f"""SELECT DISTINCT position FROM rows WHERE {AT_POSITIONS} AND key IS NOT NULL
                     AND NOT EXISTS (SELECT 1 FROM outcomes WHERE outcomes.key = rows.key)"""
        return [position for (position,) in self._read(select, (*pair, json.dumps(positions)))]

    def count_unusable(self, pair: Pair) -> int:
        """The rows that failed in planning."""
        return self._count("SELECT count(error) FROM rows WHERE benchmark = ? AND candidate = ?", *pair)

    def reply(self, row_id: RowId) -> RawReply | None:
        select = f"""SELECT prompt, outcomes.output, outcomes.finish_reason, coalesce(rows.error, outcomes.error)
                     FROM rows LEFT JOIN outcomes USING (key) {_WITH_ID}"""
        found = self._read(select, row_id).fetchone()
        return RawReply(*found) if found else None

    def logprobs(self, row_id: RowId) -> SequenceLogProbs | None:
        """Of all the texts that the row's request scored."""
        select = f"SELECT outcomes.likelihoods, output_tokens, kl, kl_is_exact {_OUTCOME_OF_ROW}"
        likelihoods, tokens, kl, is_exact = self._read(select, row_id).fetchone() or (None, 0, None, None)
        if not likelihoods:
            return None
        sums, _, top_tokens = json.loads(likelihoods)
        return None if top_tokens is None else SequenceLogProbs(sum(sums), tokens, top_tokens, kl, bool(is_exact))

    def distributions(self, row_id: RowId) -> KeptDistributions | None:
        select = f"SELECT key, distributions, kl_is_exact {_OUTCOME_OF_ROW} AND distributions IS NOT NULL"
        found = self._read(select, row_id).fetchone()
        return KeptDistributions(*found) if found else None

    def request_counts(self, benchmark: str | None = None, candidate: str | None = None) -> RequestCounts:
        select = """SELECT count(DISTINCT CASE WHEN fresh THEN rows.key END) AS generated,
                           count(DISTINCT CASE WHEN outcomes.key IS NULL THEN rows.key END) AS missing,
                           count(CASE WHEN outcomes.error IS NULL THEN rows.key END) AS requested,
                           count(coalesce(rows.error, outcomes.error)) AS failed
                    FROM rows LEFT JOIN outcomes USING (key)
                    WHERE :benchmark IS NULL OR (benchmark = :benchmark AND candidate = :candidate)"""
        pair = {"benchmark": benchmark, "candidate": candidate}
        generated, missing, requested, failed = self._read(select, pair).fetchone()
        return RequestCounts(
            generated=generated, missing=missing, reused=requested - generated - missing, failed=failed
        )

    def pairs(self) -> list[Pair]:
        """With those of judges and drift."""
        return self._read("SELECT DISTINCT benchmark, candidate FROM rows").fetchall()

    def usage(self, pair: Pair) -> Iterator[Cells]:
        """In the order of `Usage`. A conversation's row counts only its first prompt, so its total is used."""
        select = """SELECT outcomes.rowid, fresh, outcomes.error IS NOT NULL,
                           CASE WHEN outcomes.transcript IS NULL
                                THEN coalesce(outcomes.prompt_tokens, rows.prompt_tokens) ELSE total_prompt END,
                           output_tokens, seconds
                    FROM rows CROSS JOIN outcomes USING (key) WHERE benchmark = ? AND candidate = ?"""
        return self._read(select, pair)

    # Requests

    def missing_requests(self, pair: Pair) -> Iterator[tuple[str, int, str]]:
        """The key, the prompt's tokens and the settings, for each row whose request has no outcome."""
        select = f"""SELECT key, length(tokens) / 4, settings FROM rows CROSS JOIN requests USING (key)
                     WHERE benchmark = ? AND candidate = ? AND {IS_MISSING}"""
        return self._read(select, pair)

    def add_request(self, fingerprint: str, request: Request) -> None:
        planned = PlannedBatch()
        planned.add_request(fingerprint, request)
        self.add_planned(planned)

    def wants_any(self, keys: list[str]) -> bool:
        select = "SELECT 1 FROM json_each(?) AS stored CROSS JOIN requests ON requests.key = stored.value LIMIT 1"
        return self._read(select, (json.dumps(keys),)).fetchone() is not None

    def workload(self, fingerprints: list[str]) -> WorkloadSize:
        """Over all their requests, whether or not they have an outcome."""
        select = f"""SELECT max(max(prompt_tokens, context)), max(new_tokens),
                            max(max(prompt_tokens + new_tokens, context)), max(has_schema), max(beams),
                            max(has_logprobs), max(is_scoring), min(is_scoring), max(images), min(images)
                     FROM sizes WHERE fingerprint IN {LISTED}"""
        most = self._read(select, (json.dumps(fingerprints),)).fetchone()
        prompt_tokens, new_tokens, total_tokens, has_schemas, beams, has_logprobs, any_scores, all_score = most[:-2]
        most_images, fewest_images = most[-2:]
        return WorkloadSize(
            prompt_tokens=prompt_tokens or 0,
            new_tokens=new_tokens or 0,
            total_tokens=total_tokens or 0,
            has_schemas=bool(has_schemas),
            beams=beams or 1,
            has_logprobs=bool(has_logprobs),
            scores=bool(any_scores),
            generates=not all_score,
            images=most_images or 0,
            has_plain_texts=not fewest_images,
        )

    def count_missing(self, fingerprint: str) -> int:
        """Whether or not they are in the queue."""
        return self._count(f"SELECT count(*) FROM requests WHERE fingerprint = ? AND {IS_MISSING}", fingerprint)

    def completed_requests(self, *, has_removed_rows: bool) -> Iterator[tuple[str, str]]:
        """The fingerprint and the key of each that a row uses."""
        in_use = "AND key IN (SELECT key FROM rows)" if has_removed_rows else ""
        return self._read(
            f"SELECT fingerprint, key FROM requests JOIN outcomes USING (key) WHERE error IS NULL {in_use}"
        )

    # Outcomes

    def add_completions(self, completions: list[Completion], age: str, *, fresh: bool) -> None:
        """Of several of one request, that with the lowest `age` stays. Those of other runs' requests are left out."""
        self._write("INSERT OR IGNORE INTO ages (age) VALUES (?)", (age,))
        batch = self._count("SELECT batch FROM ages WHERE age = ?", age)
        columns, others = ", ".join(OutcomeColumns._fields), ", ".join("?" * len(OutcomeColumns._fields))
        insert = f"INSERT OR IGNORE INTO outcomes ({columns}, batch) SELECT ?, {others} FROM requests WHERE key = ?1"
        lines = [(*outcome_columns(completion, fresh), batch) for completion in completions]
        if self._write_many(insert, lines).rowcount == len(lines):
            return
        self._write_many(
            "INSERT OR IGNORE INTO disputed SELECT key FROM outcomes WHERE key = ? AND output != ?",
            ((completion.key, completion.text) for completion in completions),
        )
        # Lanes save in any order, so the batch that is read first may not be the oldest.
        beaten = f"""SELECT key FROM outcomes LEFT JOIN ages USING (batch)
                     WHERE key IN {LISTED} AND (age IS NULL OR age > ?)
                     AND outcomes.rowid > (SELECT coalesce(max(outcome), 0) FROM settled)"""
        if keys := self._read(beaten, (json.dumps([completion.key for completion in completions]), age)).fetchall():
            self._write_many("DELETE FROM outcomes WHERE key = ?", keys)
            self._write_many("INSERT OR IGNORE INTO replaced VALUES (?)", keys)
            self._write_many(insert, lines)

    def last_outcome(self) -> int:
        """It grows as outcomes are added."""
        return self._count("SELECT coalesce(max(rowid), 0) FROM outcomes")

    def settle_outcomes(self) -> None:
        """Those so far now stay as they are, since judges and decisions will rest on them."""
        self._write("INSERT INTO settled VALUES (?)", (self.last_outcome(),))

    def count_disputed(self) -> int:
        """The requests for which the store has several completions that differ."""
        return self._count("SELECT count(*) FROM disputed WHERE key NOT IN stored")

    def served_models(self, fingerprint: str) -> dict[str, int]:
        """How many requests each answered."""
        select = f"SELECT served_model, count(*) {_ANSWERED} AND served_model IS NOT NULL GROUP BY served_model"
        return dict(self._read(select, (fingerprint,)).fetchall())

    def count_cut_prompts(self, fingerprint: str) -> int:
        return self._count(f"SELECT count(*) {_ANSWERED} AND prompt_cut", fingerprint)

    def mark_stored(self, completions: Iterable[Completion]) -> None:
        """For a fresh run, which generates these again but must not give the store a second completion."""
        self._write_many("INSERT OR IGNORE INTO stored VALUES (?)", ((completion.key,) for completion in completions))

    def add_failures(self, errors: Mapping[str, str]) -> None:
        self._write_many("INSERT OR IGNORE INTO outcomes (key, error) VALUES (?, ?)", errors.items())

    def has_failed_requests(self) -> bool:
        return self._read("SELECT 1 FROM outcomes WHERE error IS NOT NULL LIMIT 1").fetchone() is not None

    # Scores

    def add_scores(self, pair: Pair, scored: Iterable[tuple[int, bytes]]) -> None:
        """By position."""
        self._write_many("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?)", [(*pair, *sample) for sample in scored])

    def scores(self, pair: Pair) -> Iterator[tuple[int, bytes]]:
        return self._read(
            "SELECT position, scored FROM scores WHERE benchmark = ? AND candidate = ? ORDER BY position", pair
        )

    def outdated_scores(self, pairs: Collection[Pair]) -> list[tuple[str, str, int]]:
        """The benchmark, candidate and position of each sample that was scored on an outcome that has been replaced."""
        if not self._count("SELECT count(*) FROM replaced"):
            return []
        select = """SELECT DISTINCT benchmark, candidate, position
                    FROM rows JOIN scores USING (benchmark, candidate, position) WHERE key IN replaced"""
        return [found for found in self._read(select) if found[:2] in pairs]

    # The store's batches

    def batches_read(self) -> set[str]:
        return {json.loads(uri) for (uri,) in self._read("SELECT uri FROM batches_read")}

    def mark_read(self, batch: str) -> None:
        self._write("INSERT OR IGNORE INTO batches_read VALUES (?)", (json.dumps(batch),))

    def mark_damaged(self, path: str) -> None:
        self._write("INSERT OR IGNORE INTO batches_damaged VALUES (?)", (path,))

    def damaged_batches(self) -> list[str]:
        return [path for (path,) in self._read("SELECT path FROM batches_damaged")]


@contextmanager
def open_run_db(path: Path) -> Iterator[RunDB]:
    """One thread at a time."""
    with connected(path, TABLES) as connection, closing(RunDB(connection)) as run_db:
        yield run_db


def keeping_run_db(path: Path) -> AbstractContextManager[None]:
    return kept_open(path, TABLES)
