"""What a reader must know of a version that stopped early, and of the winner of a race."""

from collections.abc import Iterator

from prefect_evals.store.documents import Best, VersionResults


def stopping_notices(results: VersionResults) -> Iterator[str]:
    if stopped := results.get("stopped"):
        ran, planned = (sum(pair[key] for pair in stopped) for key in ("samples", "planned"))
        candidates = list(dict.fromkeys(pair["candidate"] for pair in stopped))
        who = " and ".join(candidates) if len(candidates) <= 2 else f"{len(candidates)} candidates"
        yield f"STOPPED EARLY: {who} ran {ran:,} of {planned:,} samples, so those scores are partial and biased."
    if "best" in results:
        yield _best_line(results["best"], results)


def _best_line(best: Best, results: VersionResults) -> str:
    if not best["candidate"]:
        return f"No candidate has a score on {best['by']}, so there is no best."
    line = f"Best by {best['by']}: {best['candidate']}"
    if best["ties"]:
        line += f", tied with {', '.join(best['ties'])}"
    if best["unranked"]:
        line += f". It could not be compared with {', '.join(best['unranked'])}"
    return f"{line}. {_how_far_they_ran(best, results)} The choice flatters its own score."


def _how_far_they_ran(best: Best, results: VersionResults) -> str:
    benchmarks = {
        metric["benchmark"]
        for metric in results["metrics"]
        if f"{metric['benchmark']}.{metric['metric']}" == best["by"]
    }
    benchmarks = benchmarks or {part["benchmark"] for suite in results.get("overall", []) for part in suite["parts"]}
    own = [pair for pair in results["rows"] if pair["candidate"] == best["candidate"]]
    rows = sum(pair["expected"] for pair in own if pair["benchmark"] in benchmarks)
    rivals = {*best["ties"], *best["behind"], *best["unranked"]}
    stopped = {pair["candidate"] for pair in results.get("stopped", []) if pair["benchmark"] in benchmarks}
    return f"It was scored on {rows:,} rows, with {len(rivals & stopped)} of {len(rivals)} others dropped early."
