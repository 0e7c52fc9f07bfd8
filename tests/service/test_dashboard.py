"""The demonstration, the replay, and the dashboard in a real browser."""

import contextlib
import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver

from tests.service import toy
from tff_air import rules, service
from tff_air.simulation import quality, traces
from tff_air.simulation.synthetic_traces import generate_trace

MARKUP = '<img src=x onerror="document.title=1"><b>&amp;'
QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-sync"


@pytest.fixture(scope="module")
def demo():
    return service.Demo.generate()


def test_no_car_has_the_replayed_trace(demo):
    known = {row.tobytes() for examples in demo.examples for row in examples[:, :-1]}
    assert len(demo.examples) == 8
    assert not known & {row.tobytes() for row in demo.replay.windows.x}


def test_a_lone_trace_is_cut_in_two_with_a_gap():
    demo = service.Demo.from_traces([generate_trace(0)])
    windows, learned = demo.replay.windows, np.concatenate(demo.examples)
    np.testing.assert_array_equal(learned[:, :-1], windows.x[: len(learned)])
    assert windows.times[len(learned) - 1] + 5 < windows.times[demo.replay.first]
    with pytest.raises(ValueError, match="too short"):
        service.Demo.from_traces([generate_trace(0, seconds=60)])


@pytest.mark.parametrize("count", [1, 3])
def test_measured_traces_make_a_demonstration(shared_data, tmp_path, count):
    with zipfile.ZipFile(shared_data / "ucc_5g" / "5G-production-dataset.zip") as archive:
        drives = sorted(name for name in archive.namelist() if "Download/Driving/B_" in name)
        archive.extractall(tmp_path, drives[:count])
    demo = service.Demo.from_traces(traces.read_traces(tmp_path))
    assert demo.replay.name in {Path(name).name for name in drives[:count]}
    assert min(len(demo.replay), *map(len, demo.examples)) > 20


def test_frames_hold_the_models_forecasts_and_the_causes_of_its_drops(demo):

    clients = [(each[:, :-1], each[:, -1]) for each in demo.examples]
    model = rules.RuleLearner(4).fit(clients, quality.FEATURE_NAMES, quality.TARGET_NAME)
    saved, replay = json.loads(model.to_json()), demo.replay
    frames = [
        f for start in range(0, len(replay), 120) for f in replay.frames(saved, start)["frames"]
    ]
    np.testing.assert_allclose([f["predicted"] for f in frames], model.predict(replay.windows.x))
    now_at = {frame["time"]: frame["now"] for frame in frames}
    assert all(f["actual"] == now_at.get(f["time"] + 5, f["actual"]) for f in frames)
    assert any(frame["is_drop"] for frame in frames)
    for frame, row in zip(frames, replay.windows.x, strict=True):
        assert frame["is_drop"] == bool(frame["causes"]) == (frame["predicted"] < 3)
        if frame["is_drop"]:
            effects = [cause["effect"] for cause in frame["causes"]]
            assert effects == sorted(effects)
            assert effects[0] <= quality.root_causes(model, row)[0].effect < 0
    with pytest.raises(service.Refusal, match="`start` must be"):
        replay.frames(saved, len(replay))


def test_the_pages_name_no_outside_address_and_write_no_markup():
    for path in (Path(service.__file__).parent / "static").iterdir():
        text = path.read_text("utf-8").replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"https?:|innerHTML|insertAdjacentHTML|document\.write|eval\(", text)


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def texts(self, selector):
        """Of the elements that are shown."""
        script = "return [...document.querySelectorAll(arguments[0])]"
        script += ".filter((e) => e.checkVisibility()).map((e) => e.textContent)"
        return self.driver.execute_script(script, selector)

    def sees(self, selector, text=""):
        return toy.until(lambda: [each for each in self.texts(selector) if text in each])

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def run(self, script):
        return self.driver.execute_script(script)

    def overflows(self, width):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        return self.run("const e = document.documentElement; return e.scrollWidth > e.clientWidth")


@pytest.fixture(scope="module")
def driver():
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and chromedriver):
        pytest.skip("needs `chromium` and `chromedriver` on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    sandbox = ["no-sandbox"] if os.geteuid() == 0 else []
    for flag in "headless", "disable-component-update", *QUIET.split(), *sandbox:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as started:
        yield started


@pytest.fixture
def browser(driver):
    browser = Browser(driver)
    browser.overflows(1280)
    driver.get_log("browser")
    yield browser
    driver.get("about:blank")


@pytest.mark.slow
def test_the_demonstration(serve, demo, browser):
    server = serve(replay=demo.replay)
    browser.driver.get(server.dashboard_link())
    browser.sees("#no-processes")
    assert "#" not in browser.driver.current_url
    with contextlib.closing(demo.start(server)):
        browser.sees(".card .doing", "Round")
        progress = server.operator().wait(1)
        browser.sees(".card .doing", f"Finished after {progress['finished_rounds']} rounds")
    model = server.operator().model(1)
    conditions = [f"IF {model.antecedent(index)}" for index in range(model.num_rules)]
    toy.until(lambda: browser.texts("#rules li p:first-child") == conditions)
    assert browser.texts(".card h3") == ["Video quality, by rules", "Video quality, over the air"]
    score, count = map(float, browser.texts(".card dd")[:2])
    # To the three digits that are shown.
    assert (score, count) == (pytest.approx(progress["score"], rel=5e-3), model.num_rules)
    assert {"Round", "Held-out MSE"} <= set(browser.texts(".card svg text"))

    started = browser.sees("#clock", ":")
    toy.until(lambda: browser.texts("#clock") != started)
    browser.find("#play").click()
    windows = demo.replay.windows
    predicted = model.predict(windows.x)
    # The deepest drop of the second half, which the replay cannot have played with an older model.
    worst = len(predicted) // 2 + int(predicted[len(predicted) // 2 :].argmin())
    assert predicted[worst] < quality.DROP_LEVEL
    move = "const p = document.getElementById('position'); p.value = %d;"
    browser.run(move % worst + "p.dispatchEvent(new Event('input'))")
    numbers = [f"{windows.now[worst]:.2f}", f"{predicted[worst]:.2f}"]
    toy.until(lambda: browser.texts("#verdict dd") == numbers)
    assert browser.texts(".outlook") == ["Drop predicted in 5 s"]
    shown = server.operator().call("GET", f"/processes/1/replay?start={worst}")["frames"][0]
    words = [cause["words"] for cause in shown["causes"]]
    assert browser.texts(".causes .row:first-child span") == words != []
    assert words[0] in browser.texts("#drops tbody tr")[0]
    assert browser.texts("#rules .firing > b") == [str(model.strongest_rules(windows.x)[worst] + 1)]
    for line in "actual", "predicted":
        assert browser.run(f"return document.querySelector('path.{line}').getTotalLength()") > 100
    assert {"Quality (1 to 5)", "Time in the trace (min:s)"} <= set(browser.texts("#replay text"))

    toy.until(lambda: not browser.overflows(360))
    fetched = browser.run("return performance.getEntriesByType('resource').map((e) => e.name)")
    assert all(name.startswith(f"{server.url}/") for name in fetched)
    assert browser.driver.get_log("browser") == []


@pytest.mark.slow
def test_names_stay_text(server, browser):
    process = service.ProcessSettings(MARKUP, "rules", [MARKUP, "b"], "W" * 100, gather_seconds=0)
    server.start(process)
    managers = [service.LocalManager(server.device(name)) for name in "abc"]
    for seed, manager in enumerate(managers):
        manager.store.add(dict(zip(process.columns, toy.examples(seed).values(), strict=True)))
    with service.EdgeHost(managers, [1]) as host:
        host.wait(120)
    server.start(toy.settings("rules", "W" * 100))
    browser.driver.get(server.dashboard_link())
    browser.sees("#rules li", f"IF {MARKUP} is")
    assert browser.texts(".card h3") == [MARKUP, "W" * 100]
    assert browser.sees("#rules-name", MARKUP)
    assert browser.run("return document.querySelectorAll('main img').length") == 0
    assert browser.driver.title == "tff_air service"
    assert browser.sees("#no-replay", "no trace to replay")
    toy.until(lambda: not browser.overflows(360))
    browser.find("#chosen option:last-child").click()
    assert browser.sees("#no-rules", "No rules yet")
    assert browser.driver.get_log("browser") == []


@pytest.mark.slow
def test_signing_in_and_a_server_that_goes_away(serve, browser):
    server = serve()
    browser.driver.get(f"{server.url}/#link-spent")
    browser.sees("#problem", "unknown, revoked or expired")
    assert not browser.texts("main")
    browser.find("#token").send_keys(toy.token_of(server, "car") + "\n")
    browser.sees("#problem", "not device")
    token = service.read_secret(server.operator_token_file)
    browser.find("#token").send_keys(token + "\n")
    browser.sees("#summary", "0 processes · 1 device enrolled")
    assert token not in browser.run("return JSON.stringify(localStorage)")

    def get_session_token():
        return browser.run("return localStorage.getItem('tff_air session')")

    replaced_token = get_session_token()
    browser.driver.get(server.dashboard_link())
    toy.until(lambda: get_session_token() not in (None, replaced_token))
    assert toy.send(server, "GET", "/api/v1/overview", replaced_token)[0] == 401

    session_token = get_session_token()
    server.close()
    browser.sees("#problem", "does not answer")
    browser.find("#sign-out").click()
    server = serve(service.Address(port=int(server.url.rpartition(":")[2])))
    toy.until(lambda: not browser.texts("#problem"))
    assert get_session_token() == session_token
    browser.find("#sign-out").click()
    browser.sees("#sign-in")
    assert toy.send(server, "GET", "/api/v1/overview", session_token)[0] == 401
    assert get_session_token() is None
    assert not browser.texts("main")
