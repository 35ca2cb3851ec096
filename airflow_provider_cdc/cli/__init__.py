"""The ``airflow-cdc`` command."""

import importlib
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from airflow_provider_cdc.cli.parser import parse
from airflow_provider_cdc.exceptions import CdcError, ConfigurationError, TableNotFoundError

UNHEALTHY, MISUSE, CLOSED_PIPE = 1, 2, 141


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    if args.command == "demo":
        from airflow_provider_cdc import demo

        return demo.main()
    # These commands only read, so Ctrl-C has nothing to tidy up, and need not wait for a driver's thread.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    sys.warnoptions.append("ignore")  # or Airflow turns its own warnings on again
    # Airflow logs to standard output. Airflow 3 looks for connections in its metastore only in a server process.
    os.environ.update(AIRFLOW__LOGGING__LOGGING_LEVEL="CRITICAL", _AIRFLOW_PROCESS_CONTEXT="server")
    try:
        return execute(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit
        return CLOSED_PIPE


def execute(args: Namespace) -> int:
    """Run a command and give its exit code. Only its own module is imported, since Airflow takes seconds to load."""
    from airflow_provider_cdc.cli.output import note

    try:
        is_healthy = importlib.import_module(f"{__name__}.{args.command}").run(args)
    except CdcError as error:
        note(f"airflow-cdc: {error}")
        mistyped = isinstance(error, ConfigurationError) or isinstance(error.__context__ or error, TableNotFoundError)
        return MISUSE if mistyped else UNHEALTHY
    return 0 if is_healthy else UNHEALTHY
