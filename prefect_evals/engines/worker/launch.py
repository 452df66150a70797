"""Start a job under an interpreter that may not have this package installed: `python launch.py JOB`."""

import gc
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # Importing an engine makes many objects and no garbage.
    gc.set_threshold(50_000)
    # Python put this folder first on the path, where our modules would hide an engine's of the same name.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    # Only the package is loaded by location. Its parent on `sys.path` would bring our libraries to the engine.
    location = importlib.util.spec_from_file_location("prefect_evals", Path(__file__).parents[2] / "__init__.py")
    assert location and location.loader
    sys.modules["prefect_evals"] = package = importlib.util.module_from_spec(location)
    location.loader.exec_module(package)

    from prefect_evals.engines.worker.main import main

    main(sys.argv[1])
