"""Prints the results as a Markdown table, a row at a time."""


def header():
    print("| Work | Seconds | Peak MB | Simulator busy | Speed against | Goals missed |\n|---|---|---|---|---|---|")


def row(work, own, others=None, *, under_seconds=None, under_mb=None):
    """``others`` has the timing of each other way, and the least ratio of its time to ours that is the goal."""
    against, missed = [], []
    for name, (other, goal) in (others or {}).items():
        ratio = other.seconds / own.seconds
        against.append(f"{ratio:.2f}x {name.replace('_', ' ')} ({other.seconds:.3g} s, {other.peak_mb:.0f} MB)")
        missed += [f"{goal:.2g}x {name.replace('_', ' ')}"] if goal and ratio < goal else []
    missed += [f"{under_seconds} s"] if under_seconds and own.seconds >= under_seconds else []
    missed += [f"{under_mb} MB"] if under_mb and own.peak_mb >= under_mb else []
    usage = ("", "") if own.peak_mb is None else (f"{own.peak_mb:.0f}", f"{own.server_share:.0%}")
    cells = work, f"{own.seconds:.3g}", *usage, "; ".join(against)
    print(f"| {' | '.join(cells)} | {', '.join(missed)} |", flush=True)
