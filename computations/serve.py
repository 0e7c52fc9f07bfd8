"""Runs federated learning as a service, with a live dashboard.

    tff-air serve --demo
    tff-air serve --demo --trace=drive.csv
    tff-air serve --processes=processes.json --enrol=car-1,car-2,car-3

It prints the dashboard's link, and serves until Ctrl-C. Started again with the same --state_dir,
it carries on from each process's last finished round. Devices take part with `tff-air device`.
"""

import contextlib
import tempfile
import time

from absl import app, flags

import tff_air as air
from tff_air.computations import choices, launch, service_flags, shared_flags

DEFAULTS = {"min_cohort": 3}

_DEMO = flags.DEFINE_boolean(
    "demo", False, "Also run cars that learn to forecast video quality. Nothing is kept."
)
_READER = shared_flags.take_reader_flags()
_TRACE = flags.DEFINE_string(
    "trace",
    None,
    "Radio traces for the dashboard to replay one of: a file, a folder or a quoted pattern. The "
    "demonstration learns from the rest, and by default generates them.",
)
_STATE = flags.DEFINE_string("state_dir", "results/service", "Holds the database and the tokens.")
_PROCESSES = flags.DEFINE_string(
    "processes", None, "A JSON file of processes to start, unless they are there already."
)
_ENROL = flags.DEFINE_list("enrol", [], "Devices to enrol. Each gets STATE_DIR/tokens/NAME.token.")
_NEW_TOKEN = flags.DEFINE_boolean("new_operator_token", False, "Replace the operator's token.")
_ADDRESS = [
    flags.DEFINE_string("host", "127.0.0.1", "The address to listen on."),
    flags.DEFINE_integer("port", service_flags.DEFAULT_PORT, "0 takes a free one.", 0, 65_535),
    flags.DEFINE_list("allowed_hosts", [], "Names that clients may call the server by."),
    flags.DEFINE_string("tls_certificate", None, "A PEM file, for HTTPS."),
    flags.DEFINE_string("tls_key", None, "The certificate's key, if it is not in that file."),
    service_flags.ALLOW_PLAIN_HTTP,
]
_LIMITS = [
    shared_flags.take("min_cohort"),
    flags.DEFINE_integer("max_open_rounds", 4, "Rounds at once, over all processes.", 1, 1000),
    flags.DEFINE_integer("max_processes", 32, "Processes that run at once.", 1, 1000),
]


def main(argv: list[str]) -> None:
    del argv
    if _DEMO.value and (_STATE.present or flags.FLAGS.tls_certificate):
        raise app.UsageError("--demo takes no --state_dir and no --tls_certificate")
    service_flags.prepare_process()
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as running:
        service = air.service
        address = service.Address(**{flag.name: flag.value for flag in _ADDRESS})
        limits = service.Limits(**{flag.name: flag.value for flag in _LIMITS})
        processes = service.read_processes(_PROCESSES.value) if _PROCESSES.value else []
        reader_options = choices.values(_READER)
        traces = _TRACE.value and air.simulation.traces.read_traces(_TRACE.value, **reader_options)
        if _DEMO.value:
            demo = service.Demo.from_traces(traces) if traces else service.Demo.generate()
            folder = running.enter_context(tempfile.TemporaryDirectory(prefix="tff-air-"))
            replay = demo.replay
        else:
            folder, replay = _STATE.value, service.replay_of(traces) if traces else None
        server = running.enter_context(
            service.Server(
                folder, address, limits, replay=replay, new_operator_token=_NEW_TOKEN.value
            )
        )
        for settings in processes:
            server.start(settings)
        if _ENROL.value:
            print(f"Device tokens: {server.enrol(_ENROL.value)}")
        if _DEMO.value:
            running.enter_context(demo.start(server))
        print(f"Operator token: {server.operator_token_file}")
        print(f"Serving: {server.url}")
        print(f"Dashboard: {server.dashboard_link()}")
        print("The link signs one browser in, to look only. Ctrl-C stops the server.", flush=True)
        running.callback(print, "Stopping, once any engine has ended its step.", flush=True)
        while True:
            time.sleep(1)


if __name__ == "__main__":
    launch.run(main)
