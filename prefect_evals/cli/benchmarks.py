"""`benchmarks`."""

from prefect_evals.cli.common import JsonFlag, print_result


def benchmarks(*, as_json: JsonFlag = False) -> None:
    """List the built-in benchmarks, which a spec names with `use`."""
    from prefect_evals.spec.builtin import list_built_ins

    listed = list_built_ins()
    width = max(len(built_in["name"]) for built_in in listed)
    lines = [f"{built_in['name']:{width}}  {built_in['about']}" for built_in in listed]
    print_result(listed, "\n".join(lines), as_json=as_json)
