"""A version's manifest, a run's summary and its record. At run time they are plain dicts, ready for JSON."""

from typing import Any, NotRequired, TypedDict

from prefect_evals.engines.worker.protocol import AdapterCheck
from prefect_evals.scoring.results import DriftResult, JudgeAgreement, MetricResult, RowCounts
from prefect_evals.store.costs import CandidateCost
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


class PartResult(TypedDict):
    """One metric of a suite, in its own units. The weights add up to 1."""

    benchmark: str
    metric: str
    weight: float
    value: float | None
    recovery: float | None


class OverallResult(TypedDict):
    """A candidate's score on the suite, from 0 to 1. Recoveries are from a gate's baseline, so no manifest has any."""

    candidate: str
    value: float | None
    stderr: float | None
    recovery: float | None
    problem: str | None
    """Why it has no value."""
    parts: list[PartResult]


class StoppedPair(TypedDict):
    """A candidate that ran only `samples` of a benchmark's `planned`, which were drawn at random."""

    benchmark: str
    candidate: str
    samples: int
    planned: int


class LeftOut(TypedDict):
    """How many of a benchmark's records its `where` and its `sample` leave out, and how many they keep."""

    benchmark: str
    where: int
    sample: int
    kept: int


class Best(TypedDict):
    """The end of a race."""

    by: str
    tolerance: float
    candidate: str | None
    """`None` if none has a score."""
    ties: list[str]
    """Within the tolerance of it, or not shown to be worse."""
    behind: list[str]
    unranked: list[str]
    """They could not be compared with it."""


class VersionResults(TypedDict):
    """Older stores lack `groups` and `drift`. The last four keys are there only where they apply."""

    name: str
    version: str
    complete: bool
    metrics: list[MetricResult]
    rows: list[RowCounts]
    adapters: list[AdapterReport]
    groups: NotRequired[list[MetricResult]]
    drift: NotRequired[list[DriftResult]]
    overall: NotRequired[list[OverallResult]]
    stopped: NotRequired[list[StoppedPair]]
    best: NotRequired[Best]
    judges: NotRequired[list[JudgeAgreement]]
    left_out: NotRequired[list[LeftOut]]


class Manifest(VersionResults):
    """The last three keys are added as it is stored. Older stores lack the other optional ones."""

    format: int
    resolved: SpecDump
    """The spec with content in place of names. The version's id is a digest of this and of the rows."""
    uses: KeysUsed
    scorer_sources: NotRequired[dict[str, dict[str, str]]]
    """By benchmark and metric, a digest of the file that holds a user's scorer."""
    spec: SpecDump
    commits: dict[str, str | None]
    data_commits: NotRequired[dict[str, str]]
    """By dataset on the Hub, the commit that was read."""
    prefect_evals: str
    files: NotRequired[dict[str, str]]
    """The SHA-256 of each file of rows."""
    has_media: NotRequired[bool]
    """Whether its rows may refer to images."""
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
    cost: NotRequired[list[CandidateCost]]
    """Older records lack it."""
    limit: int | None
    timing: list[LaneTiming]
    gate: GateResult | None
    speeds: dict[str, float]
    """By candidate, output tokens a second in one lane."""
    report: str | None
    seconds: dict[str, float]
    """By phase, summed over the lanes; and the `total` by the clock."""


class RunLabels(TypedDict):
    note: str | None
    tags: dict[str, str]
    git_commit: str | None


class RunRecord(Summary):
    """It also has the keys of `RunLabels`, unless it is older."""

    started: str
    host: str
    flow_run_id: str | None
    generators: NotRequired[dict[str, str]]
    """Each candidate's model fingerprint. Older records lack it."""
    spec: SpecDump
    commits: dict[str, str | None]
    inputs: NotRequired[str]
    """A digest of all that shaped the rows, where a later run with the same one can take the version as it is."""
    finished: str
