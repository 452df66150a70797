"""What a flow asks of its lanes, and what they report."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.execution.prebuild import BuildReport
from prefect_evals.planning.engine_cache import EngineQuery, EngineRecord
from prefect_evals.spec import Candidate
from prefect_evals.store.timing import LaneTiming
from prefect_evals.tools.loop.config import ConversationConfig
from prefect_evals.utils.json_text import JsonObject
from prefect_evals.utils.timeouts import Timeouts, current_timeouts

# Raise it with any change to these classes or to the job directory. A worker refuses a job of another format.
_JOB_FORMAT = 8
RELEASE = f"{version('prefect-evals')} (job format {_JOB_FORMAT})"

JobKind = Literal["describe", "build", "compile", "generate"]


class Shard(NamedTuple):
    fingerprint: str
    size: int
    owner: int
    """The lane that is meant to do it."""


class Posting(BaseModel, frozen=True):
    """More shards for an open job."""

    shards: list[Shard]
    is_last: bool


class Claim(NamedTuple):
    """A lane has taken a shard, after `attempt` others."""

    attempt: int
    lane: int

    def beats(self, other: "Claim") -> bool:
        """A later attempt wins. Of lanes that made the same attempt at once, the lowest does."""
        return self.attempt > other.attempt or (self.attempt == other.attempt and self.lane < other.lane)


class ShardProgress(BaseModel, frozen=True):
    """The requests whose completion or failure one lane has saved."""

    whole_shards: frozenset[int] = frozenset()
    positions: dict[int, frozenset[int]] = Field(default_factory=dict)
    """By shard, for those that are saved in part."""

    def adding(self, saved: Mapping[int, Iterable[int]], shards: Sequence[Shard]) -> "ShardProgress":
        positions = self.positions | {
            shard: self.positions.get(shard, frozenset()).union(new) for shard, new in saved.items()
        }
        whole = {shard for shard, done in positions.items() if len(done) == shards[shard].size}
        in_part = {shard: done for shard, done in positions.items() if shard not in whole}
        return ShardProgress(whole_shards=self.whole_shards | whole, positions=in_part)


class LaneReport(BaseModel):
    """What a lane has done. Another thread writes it out, so its mappings are replaced and never changed."""

    host: str = ""
    heartbeat: int = 0
    awaits_a_device: bool = False
    is_generating: bool = False
    rows: int = 0
    tokens: int = 0
    under_way: float = 0.0
    seconds: float = 0.0
    """Spent on those tokens."""
    loading_seconds: float = 0.0
    saved: ShardProgress = ShardProgress()
    saves: int = 0
    gave_up: dict[str, str] = Field(default_factory=dict)
    """By candidate, why."""
    has_another_engine: bool = False
    timing: LaneTiming | None = None
    engine: EngineRecord | None = None
    """The result of `describe`."""
    build: BuildReport | None = None
    """The result of `compile`."""
    ended: bool = False


class Job(BaseModel):
    kind: JobKind
    store: str
    lanes: int = 1
    candidates: dict[str, Candidate]
    identities: dict[str, JsonObject] = Field(default_factory=dict)
    """By candidate, the identity of the model that the flow planned with."""
    cache_scope: str | None = None
    query: EngineQuery = EngineQuery()
    """For `describe`."""
    workload: WorkloadSize = WorkloadSize(0, 0, 0, False)
    shards: list[Shard] = Field(default_factory=list)
    is_open: bool = False
    """Whether more shards may be posted. Lanes then keep their engine, and wait."""
    conversation_configs: dict[str, ConversationConfig] = Field(default_factory=dict)
    is_fresh: bool = False
    engine_timeout: float | None = None
    timeouts: Timeouts = Field(default_factory=current_timeouts)
    release: str = RELEASE

    def extend(self, posting: Posting) -> None:
        self.shards = self.shards + posting.shards
        self.is_open = not posting.is_last

    def missing_positions(self, shard: int, reports: Collection[LaneReport]) -> set[int]:
        """The shard's requests that no lane has saved."""
        if any(shard in report.saved.whole_shards for report in reports):
            return set()
        saved = (report.saved.positions.get(shard, ()) for report in reports)
        return set(range(self.shards[shard].size)).difference(*saved)

    def unfinished_shards(self, reports: Collection[LaneReport]) -> set[int]:
        unfinished = set(range(len(self.shards))).difference(*(report.saved.whole_shards for report in reports))
        # Two lanes may each have saved a part of one.
        in_part = {shard for report in reports for shard in report.saved.positions} & unfinished
        return unfinished - {shard for shard in in_part if not self.missing_positions(shard, reports)}
