"""Costs and times for people."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from prefect_evals.planning.usage import CostForecast
from prefect_evals.results.text.tables import Table
from prefect_evals.store.costs import CandidateCost


def cost_table(costs: Sequence[CandidateCost]) -> Table:
    """It has lines only if some candidate's cost is known."""
    table = [["candidate", "tokens in", "tokens out", "cost", "spent now", "saved", "median s", "p95 s"]]
    for own in costs if any(own["cost"] is not None for own in costs) else ():
        name = f"{own['candidate']} (second pass)" if "second_pass" in own else own["candidate"]
        tokens = [_cell(count, ",") for count in (own["prompt_tokens"], own["output_tokens"])]
        amounts = [money(amount) for amount in (own["cost"], own["spent"], own["saved"])]
        times = [_cell(seconds, ".2f") for seconds in (own["median_seconds"], own["p95_seconds"])]
        table.append([name, *tokens, *amounts, *times])
    return table


def forecast_lines(forecasts: Sequence[CostForecast]) -> Iterator[str]:
    for own in forecasts:
        if own["cost"] is None:
            yield f"{own['candidate']}: only a run shows what its {own['requests']:,} new requests cost."
        elif own["requests"]:
            yield (
                f"{own['candidate']} would cost up to about {money(own['cost'])}, for {own['prompt_tokens']:,} "
                f"tokens in and at most {own['output_tokens']:,} out."
            )


def money(amount: float | None) -> str:
    """A small amount keeps three digits, so that it never reads as free."""
    return _cell(amount, ",.2f") if amount is None or amount >= 1 else f"{Decimal(f'{amount:.3g}'):f}"


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
