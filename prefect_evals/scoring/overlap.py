"""The scorers that measure how much of the target an answer has: in words, n-grams or labels."""

import re
import string
from collections import Counter
from functools import cached_property
from typing import Any, Literal

from prefect_evals.errors import InputError, RowError
from prefect_evals.scoring.base import NO_ANSWER, Case, Mark, Score, Scorer, library
from prefect_evals.scoring.totals import Counts, Pooled, Totals
from prefect_evals.section import Text

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class TokenF1(Scorer):
    name: Literal["f1"] = "f1"

    def score(self, output: str, target: str) -> Score:
        if not output.strip():
            return NO_ANSWER
        said, wanted = self._words(output), self._words(target)
        if not wanted:
            return Score(float(output.strip().lower() == target.strip().lower()), output.strip())
        return Score(2 * (said & wanted).total() / (said.total() + wanted.total()), output.strip())

    def _words(self, text: str) -> Counter[str]:
        """As SQuAD counts them."""
        return Counter(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())


class MacroF1(Scorer):
    """Over the labels that are some row's target: whatever else a model says is a miss, and no class of its own."""

    name: Literal["macro_f1"] = "macro_f1"
    ignore_case: bool = False
    kinds = ("generation", "choices")

    def mark(self, case: Case) -> Mark:
        fold = str.casefold if self.ignore_case else str
        said, accepted = fold(case.answer.strip()), [fold(target.strip()) for target in case.expected.targets]
        is_right = said in accepted
        counts = {f"wanted {said if is_right else accepted[0]}": 1, f"said {said}": 1, f"right {said}": int(is_right)}
        return Mark(float(is_right), case.answer.strip() or None, counts)

    def mark_failed(self, case: Case) -> Mark | None:
        return self.mark(Case("", case.expected)) if case.expected.targets else None

    def totals(self) -> Totals:
        return Pooled(self.name, _macro_f1, _of_labels)


def _of_labels(counts: Counts) -> Counts:
    """A model that rambles says something new in each row."""
    return {key: count for key, count in counts.items() if f"wanted {key.partition(' ')[2]}" in counts}


def _macro_f1(counts: Counts) -> float:
    wanted = {
        key.removeprefix("wanted "): count for key, count in counts.items() if key.startswith("wanted ") and count
    }
    each = (2 * counts.get(f"right {label}", 0) / (n + counts.get(f"said {label}", 0)) for label, n in wanted.items())
    return sum(each) / len(wanted)


class Rouge(Scorer):
    name: Literal["rouge"] = "rouge"
    variant: Literal["rouge1", "rouge2", "rougeL", "rougeLsum"] = "rougeL"
    stem: bool = False

    @cached_property
    def _rouge(self) -> Any:
        return library("rouge_score.rouge_scorer", "rouge").RougeScorer([self.variant], use_stemmer=self.stem)

    def prepare(self, repeats: int) -> None:
        assert self._rouge

    def check_target(self, target: str) -> None:
        if not re.search("[A-Za-z0-9]", target):
            raise RowError("ROUGE reads only Latin letters and digits, and the target has none. Use `chrf`")

    def score(self, output: str, target: str) -> Score:
        answer = output.strip()
        return Score(float(self._rouge.score(target, answer)[self.variant].fmeasure), answer) if answer else NO_ANSWER


class _Sacre(Scorer):
    """A row's own score is its sentence's. The metric is the corpus's, from the counts that sacrebleu resamples too."""

    @property
    def _library(self) -> Any:
        return library("sacrebleu.metrics", self.name)

    @cached_property
    def _metrics(self) -> tuple[Any, Any]:
        """For the corpus, and for a sentence."""
        raise NotImplementedError

    def prepare(self, repeats: int) -> None:
        try:
            assert self._metrics
        except (KeyError, RuntimeError, ImportError) as error:
            raise InputError(
                f"sacrebleu has no usable tokenizer {str(error).strip()[:200]}. Check `tokenize`"
            ) from None

    def mark(self, case: Case) -> Mark:
        corpus, sentence = self._metrics
        answer = case.answer.strip()
        (counts,) = corpus._extract_corpus_statistics([answer], [[each.strip()] for each in case.expected.targets])
        numbered = {str(index): count for index, count in enumerate(counts)}
        return Mark(sentence._compute_score_from_stats(list(counts)).score, answer or None, numbered)

    def mark_failed(self, case: Case) -> Mark | None:
        return self.mark(Case("", case.expected)) if case.expected.targets else None

    def totals(self) -> Totals:
        return Pooled(self.name, lambda counts: self._metrics[0]._compute_score_from_stats(list(counts.values())).score)


class Bleu(_Sacre):
    name: Literal["bleu"] = "bleu"
    tokenize: Text = "13a"
    ignore_case: bool = False

    def check_target(self, target: str) -> None:
        unspaced = re.findall("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]", target)
        if self.tokenize == "13a" and len(unspaced) > len(target) / 2 and " " not in target.strip():
            raise RowError("BLEU would take this target for one word. Set its `tokenize`, such as zh or char")

    @cached_property
    def _metrics(self) -> tuple[Any, Any]:
        options = {"tokenize": self.tokenize, "lowercase": self.ignore_case}
        return self._library.BLEU(**options), self._library.BLEU(**options, effective_order=True)


class Chrf(_Sacre):
    name: Literal["chrf"] = "chrf"
    word_order: Literal[0, 1, 2] = 0
    ignore_case: bool = False

    @cached_property
    def _metrics(self) -> tuple[Any, Any]:
        chrf = self._library.CHRF(word_order=self.word_order, lowercase=self.ignore_case)
        return chrf, chrf
