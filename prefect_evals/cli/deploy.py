"""`deploy`."""

from typing import Annotated

from cyclopts import Parameter

from prefect_evals.cli.common import VerboseFlag, set_up_logs


def deploy(
    *,
    pool: str,
    lane_pool: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    spec: str | None = None,
    store: str | None = None,
    cron: str | None = None,
    timezone: str | None = None,
    verbose: VerboseFlag = False,
) -> None:
    """Register the flows on the Prefect server. It is safe to repeat.

    Args:
        pool: The work pool for `evaluate` and `build` themselves. It needs no accelerator.
        lane_pool: A work pool that candidates may name as their `pool`. Repeat it for each.
        spec: Also deploy this spec, under its name. The workers must see it at this URL or path.
        store: That spec's store, in place of its own.
        cron: Run that spec on this schedule, such as "0 2 * * *".
        timezone: The schedule's, such as Europe/Berlin. Default: as it was, or UTC.
    """
    set_up_logs(verbose)
    from prefect_evals.flows import deploy
    from prefect_evals.flows.server import explaining_server_errors
    from prefect_evals.results.text.tables import as_plain_text

    with explaining_server_errors("Start it, or check PREFECT_API_URL and PREFECT_API_AUTH_STRING."):
        print(as_plain_text(deploy.deploy(pool, lane_pool or [], spec, store, cron, timezone)))
