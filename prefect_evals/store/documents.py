"""A version's manifest, a run's summary and its record. At run time they are plain dicts, ready for JSON."""

from typing import Any, NotRequired, TypedDict

from prefect_evals.engines.worker.protocol import AdapterCheck
from prefect_evals.scoring.results import DriftResult, MetricResult, RowCounts
from prefect_evals.store.gate_results import GateResult
from prefect_evals.store.timing import LaneTiming

SpecDump = dict[str, Any]
"""A user's spec, or a section of one, as pydantic dumps it. The release that stored it may have had other keys."""


class AdapterReport(TypedDict):
    candidate: str
    digest: str
    commit: str | None
    merged: bool
    probe: AdapterCheck | None


class KeysUsed(TypedDict):
    """What `prune` must keep: the model fingerprints whose completions are used, and the builds."""

    generators: list[str]
    builds: list[str]


class VersionResults(TypedDict):
    """Older stores lack `groups` and `drift`."""

    name: str
    version: str
    complete: bool
    metrics: list[MetricResult]
    rows: list[RowCounts]
    adapters: list[AdapterReport]
    groups: NotRequired[list[MetricResult]]
    drift: NotRequired[list[DriftResult]]


class Manifest(VersionResults):
    """The last three keys are added as it is stored. Older stores lack `scorer_sources` and `lists_requests`."""

    format: int
    resolved: SpecDump
    """The spec with content in place of names. The version's id is a digest of this and of the rows."""
    uses: KeysUsed
    scorer_sources: NotRequired[dict[str, dict[str, str]]]
    """By benchmark and metric, a digest of the file that holds a user's scorer."""
    spec: SpecDump
    commits: dict[str, str | None]
    prefect_evals: str
    files: NotRequired[dict[str, str]]
    """The SHA-256 of each file of rows."""
    lists_requests: NotRequired[bool]
    seal: NotRequired[str]


class VersionSummary(VersionResults):
    """What `show` returns."""

    uri: str


class RequestTotals(TypedDict):
    generated: int
    reused: int
    failed: int


class Summary(VersionSummary):
    """What `evaluate` returns, and `run --json` prints."""

    new_version: bool
    requests: RequestTotals
    disputed: NotRequired[int]
    """The requests for which the store has several completions that differ. Older records lack it."""
    limit: int | None
    timing: list[LaneTiming]
    gate: GateResult | None
    speeds: dict[str, float]
    """By candidate, output tokens a second in one lane."""
    report: str | None
    seconds: dict[str, float]
    """By phase, summed over the lanes; and the `total` by the clock."""


class RunRecord(Summary):
    started: str
    host: str
    flow_run_id: str | None
    generators: NotRequired[dict[str, str]]
    """Each candidate's model fingerprint. Older records lack it."""
    spec: SpecDump
    commits: dict[str, str | None]
    finished: str
