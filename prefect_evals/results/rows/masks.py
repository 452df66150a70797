"""Which of one candidate's rows on one benchmark are wrong, have failed, or hold a text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_evals.results.compare.sides import Side
from prefect_evals.results.rows.arrays import as_floats, as_mask
from prefect_evals.results.rows.files import RowFiles
from prefect_evals.results.rows.wrong import deciding_metric, falls_short
from prefect_evals.utils.json_text import dumps, storable

_TEXT_COLUMNS = ("sample_id", "output", "target", "error")
_JSON_COLUMNS = ("input", "transcript")
# The rest of a JSON string that no colon follows, so that a field's name is no match.
_IN_A_VALUE = r'(?:[^"\\]|\\.)*(?:"[^:]|$)'


@dataclass(frozen=True)
class Section:
    """One candidate's rows on one benchmark, which follow each other in a version. A mask has an item for each."""

    files: RowFiles
    side: Side
    benchmark: str

    @property
    def numbers(self) -> range:
        return self.side.row_numbers(self.benchmark)

    @property
    def repeats(self) -> int:
        return self.side.counts(self.benchmark)["repeats"]

    def scores(self, metric: str) -> np.ndarray:
        # Arrow reads a dot as the step into a struct, so a name with one takes the whole column.
        column = "scores" if "." in metric else f"scores.{metric}"
        return self._scan([column], lambda table: as_floats(pc.struct_field(table["scores"], [metric])))

    def table(self, columns: Sequence[str], mask: np.ndarray | None = None) -> pa.Table:
        return pa.concat_tables(self.files.scan(self.numbers, columns, lambda table: table, mask))

    def failed(self) -> np.ndarray:
        if not self.side.counts(self.benchmark)["failed"]:
            return np.zeros(len(self.numbers), bool)
        return self._scan(["error"], lambda table: as_mask(table["error"].is_valid()))

    def wrong(self) -> np.ndarray:
        metric = deciding_metric(self.side, self.benchmark)
        if not metric:
            return np.zeros(len(self.numbers), bool)
        return falls_short(metric, self.scores(metric["metric"])) & ~self.failed()

    def with_ids(self, ids: Sequence[str]) -> np.ndarray:
        """An id that was pasted may have gained a space."""
        spellings = dict.fromkeys(spelling for sample_id in ids for spelling in (sample_id, sample_id.strip()))
        pattern = f"^(?:{'|'.join(_literal(storable(spelling)) for spelling in spellings)})$"
        return self._scan(["sample_id"], lambda table: as_mask(pc.match_substring_regex(table["sample_id"], pattern)))

    def with_exact_ids(self, ids: list[str]) -> np.ndarray:
        wanted = pa.array(ids, pa.string())
        return self._scan(["sample_id"], lambda table: as_mask(pc.is_in(table["sample_id"], wanted)))

    def holding(self, text: str) -> np.ndarray:
        patterns = dict.fromkeys(_TEXT_COLUMNS, _literal(storable(text)))
        patterns |= dict.fromkeys(_JSON_COLUMNS, _literal(dumps(text)[1:-1]) + _IN_A_VALUE)

        def matches(table: pa.Table) -> np.ndarray:
            found = (pc.match_substring_regex(table[name], f"(?i){patterns[name]}") for name in table.column_names)
            return np.logical_or.reduce([as_mask(column) for column in found])

        return self._scan(list(patterns), matches)

    def _scan(self, columns: Sequence[str], compute: Callable[[pa.Table], np.ndarray]) -> np.ndarray:
        return np.concatenate(self.files.scan(self.numbers, columns, compute))


def _literal(text: str) -> str:
    """For RE2, which refuses some of Python's escapes."""
    return re.sub(r"\W", lambda found: f"\\x{{{ord(found[0]):x}}}", text)
