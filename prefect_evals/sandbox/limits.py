"""The keys of a `sandbox` in a spec."""

from typing import Annotated

from pydantic import Field

from prefect_evals.utils.config_model import ConfigModel, Count

_A_DAY = 86_400
_Megabytes = Annotated[Count, Field(le=2**20)]


class Limits(ConfigModel):
    cpu_seconds: Annotated[Count, Field(le=_A_DAY)] = 10
    wall_seconds: float = Field(default=30.0, gt=0, le=_A_DAY)
    # Python itself takes some tens.
    memory_mb: Annotated[_Megabytes, Field(ge=128)] = 1024
    processes: int = Field(default=4, ge=0, le=256, strict=True)
    disk_mb: _Megabytes = 64
    output_mb: Annotated[Count, Field(le=1024)] = 1
