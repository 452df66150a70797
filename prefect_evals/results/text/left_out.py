"""What `where` and `sample` have left out."""

from collections.abc import Iterator, Sequence

from prefect_evals.store.documents import LeftOut


def left_out_notices(benchmarks: Sequence[LeftOut]) -> Iterator[str]:
    for own in benchmarks:
        counts = {"where": own["where"], "sample": own["sample"]}
        if causes := " and ".join(f"{count:,} by `{key}`" for key, count in counts.items() if count):
            yield f"{own['benchmark']}: of {own['kept'] + sum(counts.values()):,} records, left out {causes}."
