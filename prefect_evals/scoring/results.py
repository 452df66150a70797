"""What scoring says of one candidate on one benchmark, as manifests and summaries hold it."""

from typing import NotRequired, TypedDict


class Subject(TypedDict):
    """Whose rows are counted. A whole benchmark has `available` and `repeats`, and a part of one has `group`."""

    benchmark: str
    candidate: str
    available: NotRequired[int]
    """The samples in the data, before any `--limit`."""
    repeats: NotRequired[int]
    group: NotRequired[str]


class Health(TypedDict):
    """Counts of rows. `cut_off` is of outputs that ran out of tokens, and `truncated` is of prompts."""

    expected: int
    failed: int
    cut_off: int
    truncated: int
    empty: int
    unfinished_reasoning: int
    end_unknown: int


class RowCounts(Subject, Health):
    """`endings` and `tool_faults` count by kind, and only a benchmark with tools has them."""

    first_error: str | None
    unusable: NotRequired[int]
    """Of the rows that failed, those whose record cannot be used. Older stores lack it."""
    reasoning_ended_by: dict[str, int]
    served_models: NotRequired[dict[str, int]]
    """The rows that each model answered, by the name in the server's replies."""
    endings: NotRequired[dict[str, int]]
    tool_faults: NotRequired[dict[str, int]]


class LabelScore(TypedDict):
    label: str
    precision: float | None
    """`None` if the candidate never gave this label."""
    recall: float
    f1: float
    n: int


class ConfusionCell(TypedDict):
    """The rows that have one label, and were given one. A pair that no row has is left out."""

    label: str
    predicted: str | None
    """`None` for an answer that is no label."""
    n: int


class Disagreement(TypedDict):
    sample_id: str
    label: str
    grade: str


class JudgeAgreement(TypedDict):
    """A judge's grades of one candidate's answers, against the user's labels in `field`. Intervals are at 95%."""

    benchmark: str
    candidate: str
    metric: str
    judge: str
    field: str
    n: int
    """The rows that have both a label and a grade."""
    unlabelled: int
    ungraded: int
    """Those that have a label, but failed, were empty, or got a grade that could not be read."""
    agreement: float | None
    agreement_interval: list[float] | None
    kappa: float | None
    """`None` if the labels and the judge only ever gave one grade."""
    kappa_interval: list[float] | None
    confusion: list[ConfusionCell]
    disagreements: list[Disagreement]


class PairwiseCounts(TypedDict, total=False):
    """Of a judge that compares: the answers were the same, it found neither better, or it chose by their order."""

    equal: int
    ties: int
    flipped: int


class MetricResult(Subject, Health, PairwiseCounts):
    n: int
    metric: str
    summed_by: str | None
    """The name of its aggregation, or `None` if a comparison cannot compute it again."""
    value: float | None
    stderr: float | None
    scored: int
    no_answer: int
    unreadable: int
    higher_is_better: bool
    model_labelled: bool
    range: NotRequired[list[float]]
    needs_range: NotRequired[bool]
    """It has no value, since the 0 of a row with no answer might be a good score."""
    labels: NotRequired[list[LabelScore]]
    confusion: NotRequired[list[ConfusionCell]]


class OutputAgreement(TypedDict):
    outputs: int
    equal_outputs: int
    diverges_at: int | None
    """After how many characters the others first differ, at the median."""


class DriftResult(OutputAgreement):
    benchmark: str
    candidate: str
    reference: str
    scored: int
    """The rows behind the next two, which are by token of the reference's text."""
    top_token_agreement: float | None
    logprob_change: float | None
    kl: NotRequired[float | None]
    """In nats for each token, if the spec asks for it. It comes with the next two, or else with a reason."""
    kl_exact: NotRequired[bool]
    kl_scored: NotRequired[int]
    kl_reason: NotRequired[str]
