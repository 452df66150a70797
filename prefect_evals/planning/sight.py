"""Which candidates are shown images, and the refusal of one that would not see them all."""

from prefect_evals.errors import InputError
from prefect_evals.planning.resolve import BLIND_MODEL, ResolvedModel, Sight
from prefect_evals.spec import Generation, Spec


def sight_wanted(spec: Spec) -> dict[str, Sight]:
    """By candidate. A judge is shown them if it can see, unless the spec decides that."""
    wanted: dict[str, Sight] = {}
    for benchmark in (benchmark for benchmark in spec.benchmarks.values() if benchmark.has_images):
        wanted |= dict.fromkeys(spec.candidates_of(benchmark), "needed")
        for judge in benchmark.judges:
            if judge.images:
                wanted[judge.candidate] = "needed"
            elif judge.images is None:
                wanted.setdefault(judge.candidate, "if able")
    return wanted


def blindness(resolved: ResolvedModel, settings: Generation) -> str | None:
    """Why it cannot be shown images under these settings, with the way out."""
    engine, adapter = resolved.engine, resolved.adapter
    capabilities, name = engine.capabilities, engine.options.name
    if not capabilities.images:
        remedy = capabilities.remedies.get("images", "use transformers, vllm, openvino or openai")
        return (
            f"this {name} engine takes no images. Leave the candidate out of the benchmark's `candidates`, or {remedy}"
        )
    if resolved.model.folder and not resolved.model.processor:
        return BLIND_MODEL
    if unhonoured := sorted(settings.active().keys() & set(capabilities.settings_without_images)):
        return f"the engine {name} cannot honour `{unhonoured[0]}` with images. Remove it"
    if adapter and adapter.adapts_vision and not (adapter.merge and adapter.files.folder and not adapter.files.scale):
        return (
            "its adapter also changes the part that sees. Name its PEFT folder with no `scale`, and set `merge: true`"
        )
    return None


def require_sight(resolved: ResolvedModel, settings: Generation) -> None:
    if reason := blindness(resolved, settings):
        raise InputError(f"{reason}.")
