"""The run database's tables, and what its queries share."""

import sqlite3
import weakref
from collections.abc import Mapping, Sequence

from prefect_evals.planning.run_records import OutcomeColumns, PlannedRow, RequestColumns, RowId, SizeColumns

ROW_COLUMNS = RowId._fields + PlannedRow._fields
_SIZE_COLUMNS = ", ".join(SizeColumns._fields)
TABLES = f"""
CREATE TABLE IF NOT EXISTS identities (
    benchmark, identity, position, place, count, PRIMARY KEY (benchmark, identity)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS samples (benchmark, position, id, place, input, PRIMARY KEY (benchmark, position));
CREATE TABLE IF NOT EXISTS rows ({", ".join(ROW_COLUMNS)}, PRIMARY KEY ({", ".join(RowId._fields)}));
CREATE TABLE IF NOT EXISTS requests ({", ".join(RequestColumns._fields)}, PRIMARY KEY (key));
CREATE TABLE IF NOT EXISTS sizes ({_SIZE_COLUMNS}, PRIMARY KEY ({_SIZE_COLUMNS})) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS queue (request INTEGER PRIMARY KEY, fingerprint, is_posted);
CREATE INDEX IF NOT EXISTS queue_by_state ON queue (fingerprint, is_posted);
CREATE TABLE IF NOT EXISTS outcomes ({", ".join(OutcomeColumns._fields)}, error, batch, PRIMARY KEY (key));
CREATE TABLE IF NOT EXISTS ages (batch INTEGER PRIMARY KEY, age UNIQUE);
CREATE TABLE IF NOT EXISTS replaced (key PRIMARY KEY);
CREATE TABLE IF NOT EXISTS settled (outcome);
CREATE TABLE IF NOT EXISTS scores (
    benchmark, candidate, position, scored, PRIMARY KEY (benchmark, candidate, position));
CREATE TABLE IF NOT EXISTS stored (key PRIMARY KEY);
CREATE TABLE IF NOT EXISTS disputed (key PRIMARY KEY);
CREATE TABLE IF NOT EXISTS batches_damaged (path PRIMARY KEY);
CREATE TABLE IF NOT EXISTS batches_read (uri PRIMARY KEY);
"""
LISTED = "(SELECT value FROM json_each(?))"
AT_POSITIONS = f"benchmark = ? AND candidate = ? AND position IN {LISTED}"
IS_MISSING = "NOT EXISTS (SELECT 1 FROM outcomes WHERE outcomes.key = requests.key)"


class Tables:
    """One connection to them."""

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
