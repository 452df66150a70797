"""The flags that change a spec for one run."""

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from prefect_evals.cli.flags import Repeatable, key_value_pairs

if TYPE_CHECKING:
    from prefect_evals.spec.trial import Trial

# Text, however much it looks like a number.
_LABELS = ("name", "revision", "version")


@Parameter(name="*", group="For this run")
@dataclass(kw_only=True)
class TrialFlags:
    """Changes to the spec.

    Args:
        overrides: KEY=VALUE in place of the spec's, such as benchmarks.quiz.sample=50; repeatable.
        only: Run this candidate or grid alone, with any baseline and judge, and promote nothing; repeatable.
    """

    overrides: Annotated[Repeatable, Parameter(name="--set")] = None
    only: Repeatable = None

    def trial(self, *, promotes: bool = True) -> "Trial":
        from prefect_evals.spec.trial import Trial

        overrides = {key: _value(key, text) for key, text in key_value_pairs("--set", self.overrides).items()}
        return Trial(overrides, self.only or (), promotes)


def _value(key: str, text: str) -> Any:
    """As YAML reads a number, a boolean, a null, or what is in quotes or brackets. The rest is text, as typed."""
    from ruamel.yaml import YAML, YAMLError

    is_enclosed = text.startswith(("[", "{", '"', "'")) and not text.startswith(("{{", "{%"))
    with contextlib.suppress(YAMLError, ValueError, TypeError, RecursionError):
        value = YAML(typ="safe").load(text)
        is_number = isinstance(value, int | float) and key.rpartition(".")[2] not in _LABELS and "#" not in text
        if is_enclosed or is_number or text == "null":
            return value
    return text
