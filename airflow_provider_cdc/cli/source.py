"""What the commands that talk to the server share."""

from argparse import Namespace
from collections.abc import Iterator
from time import sleep

from airflow_provider_cdc.cli.output import note
from airflow_provider_cdc.hooks import CdcHook


def hook_for(args: Namespace) -> CdcHook:
    """A dry run, so that no command can change the server."""
    return CdcHook(
        args.conn_id.strip(), database=args.database, driver=args.driver, hook_params=args.hook_params, dry_run=True
    )


def later_looks(args: Namespace) -> Iterator[None]:
    """With ``--follow``, one step after each interval, for ever."""
    while args.follow:
        sleep(args.interval.total_seconds())
        yield


def say_nothing_found(args: Namespace, what: str) -> None:
    if args.limit:
        note(f"{what}{' Waiting for new ones; Ctrl-C ends.' if args.follow else ''}")
