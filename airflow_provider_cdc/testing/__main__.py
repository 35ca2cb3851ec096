"""Serve a simulator until SIGTERM or Ctrl-C."""

import argparse
import signal
import time
from datetime import timedelta

from airflow_provider_cdc.testing.simulator import Simulator

_TICK = timedelta(milliseconds=200)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m airflow_provider_cdc.testing", description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="0, the default, picks a free one")
    parser.add_argument("--agent", action=argparse.BooleanOptionalAction, default=True, help="run jobs by the clock")
    parser.add_argument("--version", type=int, default=2022, help="2016, 2017, 2019, 2022 (default) or 2025")
    parser.add_argument("--platform", default="sqlserver")
    parser.add_argument("--timezone", default="UTC", help="a Windows name, such as 'Pacific Standard Time'")
    parser.add_argument("--latency", type=float, default=0, help="seconds added to each round trip")
    parser.add_argument("--speed", type=float, default=1, help="how many times faster than real time its clock runs")
    options = vars(parser.parse_args())
    latency = timedelta(seconds=options.pop("latency"))
    gain = _TICK * (options.pop("speed") - 1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Simulator(**options) as simulator:
            simulator.faults.latency = latency
            print(simulator.connection_uri("master"), flush=True)
            while True:
                time.sleep(_TICK.total_seconds())
                simulator.advance(gain)
    except KeyboardInterrupt:
        pass
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
