import json
import shutil

import pytest
from conftest import HOSTILE, SHOWN, fpconform
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait


@pytest.fixture(scope="session")
def chromium():
    options = webdriver.ChromeOptions()
    # Its sandbox does not start as root, as in a container. The page must need no network.
    for flag in [
        "--headless=new",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]:
        options.add_argument(flag)
    options.binary_location = shutil.which("chromium") or ""
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


class Page:
    def __init__(self, driver, folder):
        self.driver, self.folder = driver, folder

    def open(self, name, width=1280):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.get((self.folder / f"{name}.html").as_uri())

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return WebDriverWait(self.driver, 60).until(lambda _: self.all(selector))[0]

    def search(self, text):
        self.one("#search").clear()
        self.one("#search").send_keys(text)

    def listed(self):
        return sorted(node.get_attribute("textContent") for node in self.all("#list summary .id"))

    def cases(self, name, wanted):
        results = json.loads((self.folder / f"{name}.json").read_text())["results"]
        return sorted({each["case"] for each in results if wanted(each)})


@pytest.fixture
def page(chromium, runs):
    yield Page(chromium, runs)
    assert chromium.get_log("browser") == []


def test_the_top_says_the_verdict_and_its_limits(page):
    page.open("shard")
    assert "PASSED" in page.one("h1").text
    assert "partial, filtered" in page.one("h1").text
    assert "shard 1/2" in page.one(".caveats").text
    page.open("faulty")
    assert "FAILED" in page.one("h1").text
    assert "Emulated" in page.one(".caveats").text
    assert "--backend faulty:carry-lost" in page.one(".finding .command").text
    assert page.all(".finding svg .wrong")


def test_filters_and_search_select_what_the_json_holds(page):
    page.open("faulty")
    failed = page.cases("faulty", lambda each: each["status"] == "fail")
    assert 0 < len(failed) < len(page.listed())
    Select(page.one("#status")).select_by_value("failed")
    assert page.listed() == failed
    page.one("#matches button").click()
    page.search("NEG/*fnuz  rne-sat")
    assert page.listed() == page.cases("faulty", lambda each: "fnuz/rne-sat" in each["case"]) != []
    page.search("(nothing[")
    assert page.listed() == []
    page.one(".finding .aside button").click()
    assert page.listed()
    assert set(page.listed()) <= set(failed)
    page.all("#matrix td > button.marks")[-1].click()
    assert page.listed() == page.cases("faulty", lambda each: each["case"].startswith("neg/"))


def test_text_from_backends_waivers_and_file_names_stays_text(page, runs):
    shutil.copy(runs / "hostile.json", runs / "<img src=y>.json")
    fpconform(runs, "compare", "clean.json", "<img src=y>.json", "--html", "changes.html")
    for name in ["hostile", "changes"]:
        page.open(name)
        page.one("#list summary").click()
        page.one("#list .in-full")
        text = page.one("main").get_attribute("textContent")
        assert SHOWN in page.one("#tested").get_attribute("textContent")
        assert "<b>known</b>" in text
        assert "<i>.toml" in text
        assert page.all("img") == []
        assert len(page.all("script")) == 2
    assert "<img src=y>.json" in page.one(".verdict").text
    assert "REGRESSED" in page.one("h1").text


def test_the_odd_board_stands_out(page, runs):
    fpconform(runs, "report", "clean.json", "rack.json", "--html", "two.html")
    page.open("two")
    assert "1 OF 2 RUNS PASSED" in page.one("h1").text
    for board in "abc":
        shutil.copy(runs / "clean.json", runs / f"{board}.json")
    odd = json.loads((runs / "clean.json").read_text())
    odd["results"][1]["digest"] = "0" * 16
    (runs / "b.json").write_text(json.dumps(odd))
    fpconform(runs, "report", "a.json", "b.json", "c.json", "--html", "boards.html")
    page.open("boards")
    assert "b.json: cpu differs from the majority in 1 case." in page.one(".agreement").text
    page.one(".agreement button").click()
    assert page.listed() == [odd["results"][1]["case"]]
    page.open("rack")
    assert [node.text.rpartition("@")[2] for node in page.all(".agreement strong")] == ["2"]


@pytest.mark.parametrize("name", ["clean", "faulty", "rack", "hostile", "files", "differing"])
def test_a_phone_need_not_scroll_the_page_sideways(page, name):
    page.open(name, width=360)
    assert page.one("html").get_property("scrollWidth") <= 360


def test_only_a_page_of_50000_results_is_drawn(page, runs):
    report = json.loads((runs / "faulty.json").read_text())
    some = report["results"]
    report["results"] = [some[i % len(some)] | {"case": f"add/f{i % 100}/n{i}z"} for i in range(50_000)]
    report["planned"] = 50_000
    (runs / "large.json").write_text(json.dumps(report))
    assert fpconform(runs, "report", "large.json", "--html", "large.html").returncode == 0
    page.open("large")
    assert page.one("#matches").text.startswith("50,000 of 50,000")
    assert len(page.all("#list summary")) == 50
    page.search("n49999z")
    assert page.listed() == ["add/f99/n49999z"]


def test_a_qualification_shows_measurements_empty_bins_and_what_is_lacking(page):
    page.open("qualified")
    assert "PASSED" in page.one("h1").text
    assert page.all("#probed .is-passed")
    assert not page.all("#probed .is-failed")
    report = json.loads((page.folder / "qualified.json").read_text())
    bins = [hits for group in report["coverage"] for _, hits in group["bins"]]
    WebDriverWait(page.driver, 60).until(lambda _: len(page.all("#coverage .bins .mark")) == len(bins))
    assert len(page.all("#coverage .bins .empty")) == bins.count(0) > 0
    assert len(page.all("#coverage .bins s")) == bins.count("unreachable") + bins.count("unjudged") > 0
    page.one("#unsupported .kernelless").click()
    assert page.listed() == page.cases("qualified", lambda each: each.get("lacks") == "kernel") != []
    page.open("differing")
    assert "FAILED" in page.one("h1").text
    assert "measured toward-zero, declared nearest-even" in page.one(".caveats").text
    assert "differs" in page.one("#probed .is-failed").text


def test_the_text_of_measurements_and_bins_stays_text(page):
    report = json.loads((page.folder / "qualified.json").read_text())
    row = dict.fromkeys(["question", "measured", "declared"], HOSTILE) | {"agreement": "cannot tell"}
    report["backends"][0]["probed"] = [row]
    covered = next(each for each in report["results"] if "coverage" in each)
    covered["coverage"][0] |= {"kernel": HOSTILE, "family": HOSTILE, "bins": [[f"x.{HOSTILE}", 0]]}
    (page.folder / "edited.json").write_text(json.dumps(report))
    fpconform(page.folder, "report", "edited.json", "--html", "edited.html")
    page.open("edited")
    assert "unconfirmed" in page.one("h1").text
    assert page.one("#probed .is-weak td").get_attribute("textContent") == SHOWN
    assert page.one("#coverage").get_attribute("textContent").count(SHOWN) >= 3
    assert not page.all("img, #probed .passed")
