"""A small run in a crowded store, against the same in a nearly empty one. `--s3` needs SeaweedFS's `weed` on the PATH.

Run it on a machine that is doing nothing else.
"""

import argparse
import contextlib
import itertools
import os
import shutil
import statistics
import sys
import uuid
from pathlib import Path

from instant import write_candidate, write_spec
from measuring import COMMAND, Check, clean_slate, measure, verdict

from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.store.generations import store_completions
from prefect_evals.store.runs import latest_runs, record_run
from prefect_evals.store.store import Store
from prefect_evals.store.versions import REQUEST_FILE, read_manifest, store_version, version_folder

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

from seaweed import Seaweed

NAME, ROWS = "small", 200
VERSIONS, MODELS, BATCHES, BATCH_ROWS = 500, 100, 10, 10_000
REPEATS = 3


def crowd(store: Store) -> None:
    """Copies of the one version, each with a run, and other models' answers."""
    (run,) = latest_runs(store, NAME, 1)
    manifest = read_manifest(store, NAME, run["version"])
    folder = Path(store.uri(version_folder(NAME, run["version"])))
    rows = [folder / path for path in manifest["files"]]
    for _ in range(VERSIONS):
        named = {"version": uuid.uuid4().hex[:12]}
        store_version(store, manifest | named, "", rows, folder / REQUEST_FILE)
        record_run(store, run | named)
    for _ in range(MODELS):
        fingerprint = uuid.uuid4().hex
        for _ in range(BATCHES):
            answers = [Completion(os.urandom(16).hex(), "#### 0", "eos", None, [1, 2]) for _ in range(BATCH_ROWS)]
            store_completions(store, fingerprint, answers)


def contest(folder: Path, place: str, stores: list[str], seeds: itertools.count) -> Check:
    """Each run has a new model, so it generates, publishes, and is gated against an alias."""
    wholes, flows = ([[], []] for _ in range(2))
    for _, (index, store) in itertools.product(range(REPEATS), enumerate(stores)):
        gate = {"baseline": f"{NAME}@production:it", "max_drop": 0.5}
        spec = write_spec(folder, NAME, ROWS, {"it": write_candidate(folder, 1, next(seeds))}, gate=gate)
        run = measure(COMMAND, "run", spec, "--store", store, "--json")
        wholes[index].append(run.whole)
        flows[index].append(run.result["seconds"]["total"])
    (empty, crowded), (empty_flow, crowded_flow) = (map(statistics.median, seconds) for seconds in (wholes, flows))
    in_flow = f"in the flow, {crowded_flow:.1f} s against {empty_flow:.1f} s"
    return f"{place}: {crowded:.1f} s against {empty:.1f} s ({in_flow})", crowded <= 1.2 * empty


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--s3", action="store_true", help="also on S3")
    on_s3, seeds = parser.parse_args().s3, itertools.count(1)
    with clean_slate() as folder, contextlib.ExitStack() as stack:
        stores = [folder / "empty", folder / "crowded"]
        spec = write_spec(folder, NAME, ROWS, {"it": write_candidate(folder, 1)})
        measure(COMMAND, "run", spec, "--store", stores[0])
        measure(COMMAND, "promote", NAME, "production", "--store", stores[0])
        crowd(Store(str(shutil.copytree(*stores))))
        places = {"a folder": [*map(str, stores)]}
        if on_s3:
            (folder / "s3").mkdir()
            server = stack.enter_context(Seaweed(folder / "s3"))
            os.environ.update(server.environment)
            bucket, places["S3"] = server.bucket(), [f"s3://evals/{store.name}" for store in stores]
            for store, url in zip(stores, places["S3"], strict=True):
                bucket.put(str(store), url, recursive=True, batch_size=8)
        return verdict([contest(folder, place, urls, seeds) for place, urls in places.items()])


if __name__ == "__main__":
    sys.exit(main())
