"""Takes part in a service's processes, as one device or as an edge host for several.

    tff-air device --token_file=car-1.token
    tff-air device --token_file=car-1.token --process=quality --examples_file=car-1.csv
    tff-air device --token_file='tokens/*.token' --process=quality --examples_file='{device}.csv'
    tff-air device --token_file=car-1.token --process=quality --predict=today.csv
    tff-air device --token_file=car-1.token --process=quality --leave

With no --process it lists the services and the processes. With examples it learns until the
process finishes, and waits for a server that is away. Only what it learns leaves the device.
"""

import contextlib
import csv
import glob
import os
import sys
from pathlib import Path
from typing import Any

from absl import app, flags

import tff_air as air
from tff_air.computations import choices, launch, service_flags, shared_flags

_SERVER = flags.DEFINE_string(
    "server", f"http://127.0.0.1:{service_flags.DEFAULT_PORT}", "The service's URL."
)
_TOKENS = flags.DEFINE_string(
    "token_file", None, "NAME.token, with the device's token. For several, a quoted pattern."
)
_CA = flags.DEFINE_string("ca_file", None, "Certificates to trust, in place of the system's.")
_PROCESS = flags.DEFINE_multi_string("process", [], "A process's name. Repeat it for several.")
_DATA = flags.DEFINE_string(
    "examples_file",
    None,
    "A table of examples, oldest first. {device} stands for the token file's NAME.",
)
_READER = shared_flags.take_reader_flags()
_STORE = flags.DEFINE_string(
    "store_dir", None, "Keeps the examples, encrypted. By default they are only in memory."
)
_KEY = flags.DEFINE_string("key_file", None, "The store's key, made if absent. Keep it elsewhere.")
_RETENTION = choices.positive_float("retention_hours", 24.0, "Older examples are deleted.")
_SNR = flags.DEFINE_float("link_snr_db", None, "The link's SNR, for selection by link.", -300, 300)
_PREDICT = flags.DEFINE_string(
    "predict", None, "A table of features. Prints the latest model's predictions, as CSV."
)
_MODEL = flags.DEFINE_string("model_file", None, "Saves the latest model there, as JSON.")
_LEAVE = flags.DEFINE_boolean("leave", False, "Leave the processes.")


def main(argv: list[str]) -> None:
    del argv
    paths = _check_flags()
    service_flags.prepare_process()
    with contextlib.ExitStack() as running:
        options: Any = {"ca_file": _CA.value}
        options["allow_plain_http"] = service_flags.ALLOW_PLAIN_HTTP.value
        service = air.service
        devices = [service.Device(_SERVER.value, service.read_secret(p), **options) for p in paths]
        if not _PROCESS.value:
            return _show(devices[0].discover())
        notices = [devices[0].process(name) for name in _PROCESS.value]
        if _LEAVE.value:
            for device in devices:
                for notice in notices:
                    device.leave(notice["id"])
            return None
        managers = [
            service.LocalManager(device, _store(path.stem, running), _SNR.value)
            for device, path in zip(devices, paths, strict=True)
        ]
        if _DATA.value or _STORE.value:
            for manager, path in zip(managers, paths, strict=True):
                _load(manager, path.stem, notices)
            _learn(managers, notices)
        if _MODEL.value:
            managers[0].join(notices[0]["id"])
            air.files.write_json(_MODEL.value, devices[0].saved_model(notices[0]["id"]))
        if _PREDICT.value:
            settings = notices[0]["settings"]
            # Predictions are matched to rows by position, so no row may be skipped.
            columns = _read(_PREDICT.value, settings["features"], keep_all_rows=True)
            predictions = managers[0].predict(notices[0]["id"], columns).tolist()
            csv.writer(sys.stdout, lineterminator="\n").writerows(zip(["prediction", *predictions]))


def _check_flags() -> list[Path]:
    if not _TOKENS.value:
        raise app.UsageError("--token_file is needed: `tff-air serve --enrol=NAME` writes one")
    pattern = os.path.expanduser(_TOKENS.value)
    paths = [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern))
    if not paths:
        raise FileNotFoundError(f"There is no token file {_TOKENS.value}.")
    uses_model, learns = _PREDICT.value or _MODEL.value, _DATA.value or _STORE.value
    for is_wrong, message in [
        (bool(_STORE.value) != bool(_KEY.value), "--store_dir and --key_file need each other"),
        (_LEAVE.value and (learns or uses_model), "--leave goes with --process alone"),
        (
            bool(_PROCESS.value) != bool(learns or uses_model or _LEAVE.value),
            "--process goes with --examples_file, --store_dir, --predict, --model_file or --leave",
        ),
        (uses_model and len(_PROCESS.value) > 1, "--predict and --model_file take one --process"),
        (
            len(paths) > 1 and _DATA.value and "{device}" not in _DATA.value,
            "Several devices each need their own table: put {device} into --examples_file",
        ),
    ]:
        if is_wrong:
            raise app.UsageError(message)
    return list(map(Path, paths))


def _show(found: dict[str, Any]) -> None:
    print(f"Device: {found['device']}", "Services:", sep="\n")
    for service in found["services"]:
        print(f"  {service['name']}: {service['summary']}")
    print("Processes:" if found["processes"] else "Processes: none")
    for each in found["processes"]:
        facts = each["service"], each["status"], f"{each['finished_rounds']} rounds"
        print(f"  {each['name']}: {', '.join(facts)}{', joined' * each['joined']}")
        print(f"    {each['settings']['target']} from {', '.join(each['settings']['features'])}")


def _store(name: str, running: contextlib.ExitStack) -> Any:
    path = _STORE.value and Path(_STORE.value, f"{name}.examples").expanduser()
    key = _KEY.value and air.service.read_or_make_key(_KEY.value)
    store = air.service.ExampleStore(path or None, key or None, _RETENTION.value * 3600)
    return running.enter_context(contextlib.closing(store))


def _read(path: str, names: list[str], *, keep_all_rows: bool = False) -> dict[str, Any]:
    options = choices.values(_READER)
    drop_incomplete_rows = options.pop("drop_incomplete_rows")
    table = air.files.read_table(os.path.expanduser(path), known_names=names, **options)
    if drop_incomplete_rows and not keep_all_rows:
        table = table.drop_incomplete_rows(names)
    return {name: table.numbers(name) for name in names}


def _load(manager: Any, name: str, notices: list[dict[str, Any]]) -> None:
    needs = [[*each["settings"]["features"], each["settings"]["target"]] for each in notices]
    if _DATA.value:
        names = sorted({name for columns in needs for name in columns})
        path = _DATA.value.replace("{device}", name)
        manager.store.add(_read(path, names), source=os.path.realpath(os.path.expanduser(path)))
    least = air.service.local_manager.MIN_EXAMPLES
    if (count := min(len(manager.store.read(columns)) for columns in needs)) < least:
        raise ValueError(f"{name} has {count} examples that have not expired, and needs {least}.")


def _learn(managers: list[Any], notices: list[dict[str, Any]]) -> None:
    names = ", ".join(notice["name"] for notice in notices)
    print(f"Taking part in {names}, for {len(managers)} device(s).", file=sys.stderr, flush=True)
    for notice in notices:
        needed = max(notice["quorum"], notice["settings"]["wait_for_devices"] or 0)
        if len(managers) < needed and not notice["finished_rounds"]:
            print(f"{notice['name']} starts once {needed} devices take part.", file=sys.stderr)
    with air.service.EdgeHost(managers, [notice["id"] for notice in notices]) as host:
        ends = host.wait()
    for notice, end in zip(notices, ends[:: len(managers)], strict=True):
        print(f"{notice['name']}: {end}", file=sys.stderr)


if __name__ == "__main__":
    launch.run(main)
