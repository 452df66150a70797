"""The requests that are to be generated now. Each is posted to lanes, and leaves once it has an outcome."""

import json
from collections.abc import Collection, Iterator

from prefect_evals.planning.run_records import PackedRequest, Pair
from prefect_evals.planning.run_tables import AT_POSITIONS, IS_MISSING, LISTED, Tables

_ENQUEUE = f"""INSERT OR IGNORE INTO queue SELECT requests.rowid, fingerprint, 0
               FROM rows CROSS JOIN requests USING (key) WHERE {IS_MISSING}"""
_QUEUED = "FROM queue CROSS JOIN requests ON requests.rowid = request WHERE queue.fingerprint = ? AND is_posted = ?"
_IMAGES = """iif(instr(settings, '"media"'), json_extract(settings, '$.media.files'), NULL)"""


class RequestQueue(Tables):
    def enqueue_after(self, row: int, fingerprints: Collection[str]) -> int:
        """The missing requests of the rows after this one. Return how many were added."""
        insert = f"{_ENQUEUE} AND rows.rowid > ? AND fingerprint IN {LISTED}"
        return self._write(insert, (row, json.dumps(list(fingerprints)))).rowcount

    def enqueue_samples(self, pair: Pair, positions: list[int]) -> int:
        return self._write(f"{_ENQUEUE} AND {AT_POSITIONS}", (*pair, json.dumps(positions))).rowcount

    def is_queued(self, fingerprint: str, *, is_posted: bool | None = None) -> bool:
        states = "0, 1" if is_posted is None else int(is_posted)
        select = f"SELECT 1 FROM queue WHERE fingerprint = ? AND is_posted IN ({states}) LIMIT 1"
        return self._read(select, (fingerprint,)).fetchone() is not None

    def size_to_post(self, fingerprint: str, most: int) -> tuple[int, int]:
        """The number and the weight of the requests that `take_to_post` would give."""
        chosen = f"SELECT weight {_QUEUED} ORDER BY request LIMIT ?"
        count, weight = self._read(f"SELECT count(*), total(weight) FROM ({chosen})", (fingerprint, 0, most)).fetchone()
        return count, int(weight)

    def take_to_post(self, fingerprint: str, most: int) -> Iterator[PackedRequest]:
        """The oldest that are not posted, by their images and tokens. They count as posted once all have been read."""
        chosen = f"SELECT key, tokens, settings, weight {_QUEUED} ORDER BY request LIMIT ?"
        select = f"SELECT *, key IN (SELECT key FROM stored) FROM ({chosen}) ORDER BY {_IMAGES}, tokens"
        yield from map(PackedRequest._make, self._read(select, (fingerprint, 0, most)))
        oldest = "SELECT request FROM queue WHERE fingerprint = ? AND is_posted = 0 ORDER BY request LIMIT ?"
        self._write(f"UPDATE queue SET is_posted = 1 WHERE request IN ({oldest})", (fingerprint, most))

    def dequeue_answered(self, fingerprint: str) -> int:
        """Return how many that were posted are still missing."""
        self._write(
            f"DELETE FROM queue WHERE request IN (SELECT request {_QUEUED} AND NOT {IS_MISSING})", (fingerprint, 1)
        )
        return self._count("SELECT count(*) FROM queue WHERE fingerprint = ? AND is_posted = 1", fingerprint)

    def unpost(self, fingerprint: str) -> None:
        self._write("UPDATE queue SET is_posted = 0 WHERE fingerprint = ? AND is_posted = 1", (fingerprint,))

    def fail_queued(self, fingerprint: str, error: str) -> None:
        for is_posted in (0, 1):
            insert = f"INSERT OR IGNORE INTO outcomes (key, error) SELECT key, ? {_QUEUED}"
            self._write(insert, (error, fingerprint, is_posted))
        self._write("DELETE FROM queue WHERE fingerprint = ?", (fingerprint,))
