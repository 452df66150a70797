"""The command line. Commands import what they need when they run, so that `--help` answers at once."""

import atexit
import gc
import io
import logging
import signal
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from prefect_evals.cli import benchmarks, chat, compare, deploy, generate, rows, run, store, versions
from prefect_evals.cli.common import INCOMPLETE, WRONG_INPUT
from prefect_evals.cli.init import command as init
from prefect_evals.errors import InputError
from prefect_evals.utils.escapes import visible, visible_line
from prefect_evals.utils.processes import turn_off_usage_reports

app = App(
    name="prefect-evals",
    help="Evaluate language models offline, and publish versioned, scored datasets.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for command in (
    *(run.run, run.check, run.build, generate.generate, chat.chat),
    *(init.init, init.schema, benchmarks.benchmarks),
    *(compare.compare, compare.report, compare.promote, compare.aliases),
    *(rows.rows, versions.show, versions.versions, versions.history, versions.export),
    *(store.verify, store.prune, deploy.deploy),
):
    app.command(command)


def main(arguments: Sequence[str] | None = None) -> int:
    turn_off_usage_reports()
    # Collecting the imported libraries' objects would delay the exit by over a second.
    atexit.register(gc.freeze)
    # Imports make many objects and no garbage.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGTERM then saves finished work as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return app(arguments, exit_on_error=False) or 0
    except CycloptsError:  # Already printed.
        return WRONG_INPUT
    except InputError as error:
        print(visible(f"Error: {error}"), file=sys.stderr)
        return WRONG_INPUT
    except OSError as error:
        _print_error(f"{error}. Stored generations are kept: fix this and run it again.")
        return INCOMPLETE
    except MemoryError:
        print(
            "Error: out of memory. Stored generations are kept: run it again with more, or split the spec.",
            file=sys.stderr,
        )
        return INCOMPLETE
    except Exception as error:  # Python's own status for it would be 1, which is the gate's.
        logging.getLogger("prefect_evals").debug("Where it was raised:", exc_info=True)
        cause = visible_line(f"{type(error).__name__}: {error}")
        _print_error(f"{cause}. This may be a lack of memory, or a bug: --verbose shows where.")
        return INCOMPLETE
    except KeyboardInterrupt:
        print("Interrupted. Finished generations are stored: run the same command to go on.", file=sys.stderr)
        return 128 + signal.SIGINT


def _print_error(message: str) -> None:
    """A query or a login may stand in the message of any library."""
    from prefect_evals.utils.paths import redact

    print(visible(redact(f"Error: {message}")), file=sys.stderr)
