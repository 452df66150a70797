"""`verify` and `prune`."""

import datetime
from typing import Annotated

from cyclopts import Parameter, validators

from prefect_evals.cli.common import INCOMPLETE, JsonFlag, StoreFlag, VerboseFlag, print_result, set_up_logs
from prefect_evals.errors import InputError

_AN_AGE = Parameter(validator=validators.Number(gte=0, lte=100_000))


def verify(*, store: StoreFlag = None, as_json: JsonFlag = False, verbose: VerboseFlag = False) -> int:
    """Check a store's files against their digests, and name those that are damaged."""
    set_up_logs(verbose)
    from prefect_evals.store.store import open_store
    from prefect_evals.store.verify import verify_store

    report = verify_store(open_store(store, must_exist=True))
    lines = ["{path} {problem}. {remedy}".format_map(damage) for damage in report["damaged"]]
    lines.append(f"{report['store']}: {report['checked']} files checked, {len(report['damaged'])} damaged.")
    print_result(report, "\n".join(lines), as_json=as_json)
    return INCOMPLETE if report["damaged"] else 0


def prune(
    name: str | None = None,
    /,
    *,
    keep: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    older_than_days: Annotated[float | None, _AN_AGE] = None,
    grace_hours: Annotated[float, _AN_AGE] = 48,
    yes: bool = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Show, and with --yes remove, old versions and whatever no remaining version refers to.

    Args:
        name: Apply the retention to this evaluation's versions only.
        keep: Keep this many of each evaluation's most recently run versions.
        older_than_days: Keep the versions that were run within this many days.
        grace_hours: Spare whatever was written within this many hours.
        yes: Remove what is listed.
    """
    set_up_logs(verbose)
    from rich.filesize import decimal

    from prefect_evals.results.text.tables import as_plain_text
    from prefect_evals.store.prune import Retention, prune_store
    from prefect_evals.store.store import open_store

    if name and keep is None and older_than_days is None:
        raise InputError(f"Say which versions of {name!r} stay, with --keep or --older-than-days.")
    age = None if older_than_days is None else datetime.timedelta(days=older_than_days)
    retention = Retention(name, keep, older_than=age, grace=datetime.timedelta(hours=grace_hours))
    report = prune_store(open_store(store, must_exist=True), retention, remove=yes)
    if items := report["items"]:
        table = [["kind", "name", "size"], *([item["kind"], item["name"], decimal(item["bytes"])] for item in items)]
        total = decimal(sum(item["bytes"] for item in items))
        lines = [as_plain_text(table), f"Removed {total}." if yes else f"Add --yes to remove these {total}."]
    else:
        lines = ["There is nothing to remove."]
    if report["spared"]:
        lines.append(f"Spared {report['spared']} more, in use or written within {grace_hours:g} hours (--grace-hours).")
    print_result(report, "\n".join(lines), as_json=as_json)
