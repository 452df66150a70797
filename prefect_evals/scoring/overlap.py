"""The scorers that measure how much of the target an answer has: in words or n-grams."""

import re
from collections import Counter
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal

from prefect_evals.errors import InputError, RowError
from prefect_evals.scoring.aggregate import Pooled, Totals
from prefect_evals.scoring.base import NO_ANSWER, Case, RowScore, Score, Scorer, library
from prefect_evals.scoring.words import folded, spaced, without_punctuation, words_in
from prefect_evals.utils.config_model import Text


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
        """As SQuAD counts them in English."""
        return Counter(re.sub(r"\b(a|an|the)\b", " ", spaced(without_punctuation(folded(text)))).split())


class Rouge(Scorer):
    name: Literal["rouge"] = "rouge"
    variant: Literal["rouge1", "rouge2", "rougeL", "rougeLsum"] = "rougeL"
    stem: bool = False

    @cached_property
    def _rouge(self) -> Any:
        english = library("rouge_score.tokenizers", "rouge").DefaultTokenizer(self.stem)

        def tokenize(text: str) -> list[str]:
            """The library's own would drop all but Latin letters and digits."""
            return [english.tokenize(word)[0] if word.isascii() else word for word in words_in(text)]

        tokenizer = SimpleNamespace(tokenize=tokenize)
        return library("rouge_score.rouge_scorer", "rouge").RougeScorer([self.variant], tokenizer=tokenizer)

    def prepare(self, repeats: int) -> None:
        assert self._rouge

    def check_target(self, target: str) -> None:
        if not words_in(target):
            raise RowError("ROUGE reads letters and digits, and the target has none. Use `chrf`")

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

    def _prepared(self, text: str) -> str:
        return text.strip()

    def prepare(self, repeats: int) -> None:
        try:
            assert self._metrics
        except (KeyError, RuntimeError, ImportError) as error:
            raise InputError(
                f"sacrebleu has no usable tokenizer {str(error).strip()[:200]}. Check `tokenize`"
            ) from None

    def score_row(self, case: Case) -> RowScore:
        corpus, sentence = self._metrics
        answer = case.answer.strip()
        targets = [[self._prepared(target)] for target in case.expected.targets]
        (counts,) = corpus._extract_corpus_statistics([self._prepared(answer)], targets)
        numbered = {str(index): count for index, count in enumerate(counts)}
        return RowScore(sentence._compute_score_from_stats(list(counts)).score, answer or None, numbered)

    def score_failed_row(self, case: Case) -> RowScore | None:
        return self.score_row(Case("", case.expected)) if case.expected.targets else None

    def totals(self) -> Totals:
        return Pooled(self.name, lambda counts: self._metrics[0]._compute_score_from_stats(list(counts.values())).score)


class Bleu(_Sacre):
    name: Literal["bleu"] = "bleu"
    tokenize: Text = "13a"
    ignore_case: bool = False

    def _prepared(self, text: str) -> str:
        """These tokenizers would take a whole phrase of Chinese, Japanese or Thai for one word."""
        return spaced(text).strip() if self.tokenize in ("13a", "intl", "zh") else text.strip()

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
