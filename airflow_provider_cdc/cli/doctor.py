"""``airflow-cdc doctor``: can this connection run a pipeline, and is CDC well?"""

from argparse import Namespace
from collections import Counter

from airflow_provider_cdc.cli import output
from airflow_provider_cdc.cli.diagnosis import diagnose
from airflow_provider_cdc.cli.output import column
from airflow_provider_cdc.cli.source import hook_for
from airflow_provider_cdc.pipeline.health.check import STATUSES


def run(args: Namespace) -> bool:
    checks = diagnose(hook_for(args), args.feed)
    counts = Counter(check.status for check in checks)
    if args.json:
        output.print_json([{"status": max(counts, key=STATUSES.index), "checks": checks}])
    else:
        output.print_table(
            [column("Check", whole=True), column("Status", whole=True), column("Finding")],
            [(c.name, c.status, f"{c.feed}: {c.message}" if c.feed and args.feed[1:] else c.message) for c in checks],
        )
        output.print_text("")
        output.print_text(", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]))
    return not counts["failed"]
