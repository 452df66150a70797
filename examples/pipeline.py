"""A team's own flow: forecast an evaluation, run it, and hand its rows on.

With PREFECT_API_URL set: python examples/pipeline.py examples/tickets.yaml
"""

import sys

from prefect import flow

from prefect_evals.flows import evaluate
from prefect_evals.tasks import check, export, show


@flow(log_prints=True)
def release_report(spec: str, store: str = "evals-store", budget: int = 10_000) -> list[dict]:
    forecast = check(spec, store=store)
    if forecast["requests"]["generate"] > budget:
        raise ValueError(f"It would generate {forecast['requests']['generate']} answers, over the budget of {budget}.")
    summary = evaluate(spec, store=store)
    version = f"{summary['name']}@{summary['version']}"
    export(version, output=f"{summary['version']}.jsonl", store=store)
    metrics = show(version, store=store)["metrics"]
    for metric in metrics:
        print("{benchmark}, {candidate}: {metric} {value:.3f}".format(**metric))
    return metrics


if __name__ == "__main__":
    release_report(sys.argv[1])
