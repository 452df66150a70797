"""What a check is, apart from where its scores come from."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from prefect_evals.spec.gate import Rule

Kind = Literal["max_drop", "min_recovery", "max_broken", "floors"]
"""The key of the gate that asks for the check."""


class Scope(NamedTuple):
    """One metric, on a benchmark or on one group of it."""

    benchmark: str
    metric: str
    group: str | None = None

    def __str__(self) -> str:
        return "overall" if self == OVERALL else ".".join(name for name in self if name is not None)


OVERALL = Scope("overall", "overall")


class Part(NamedTuple):
    """One metric of a suite. Its scores are rescaled so that `worst` is 0 and `best` is 1."""

    benchmark: str
    metric: str
    weight: float
    """A suite's weights add up to 1."""
    worst: float = 0
    best: float = 1

    @property
    def scope(self) -> Scope:
        return Scope(self.benchmark, self.metric)


Suite = tuple[Part, ...]


@dataclass(frozen=True)
class Check:
    kind: Kind
    candidate: str
    scope: Scope
    bound: float
    """As the spec gives it."""
    baseline: str | None = None
    """A floor has none."""
    rule: Rule = "confident"
    higher_is_better: bool = True
    suite: Suite = ()
    """Only a check of `OVERALL` has one."""

    @property
    def scopes(self) -> list[Scope]:
        """The metrics whose scores it reads."""
        return [part.scope for part in self.suite] or [self.scope]
