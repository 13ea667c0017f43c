import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

requests = pytest.importorskip("requests")
pytest.importorskip("fastapi")

# The headless shell opens a page faster than the full browser.
BROWSER_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
SOURCE_TAXONOMY = """code,title,description
A1,Bread baker,Bakes bread and rolls.
A2,Staff nurse,Cares for patients on a ward.
A3,<i>Lorry</i> driver,Drives heavy goods vehicles.
"""
TARGET_TAXONOMY = """code,title,description
T1,Bakers,Mix and bake dough.
T2,Nurses,Give nursing care to patients.
T3,Truck drivers,Drive trucks to deliver freight.
T4,Bus drivers,Drive buses.
"""


class ServerClient:
    """An HTTP client for a `metier serve` subprocess."""

    def __init__(self, process, url, data_directory):
        self.process, self.url, self.data_directory = process, url, data_directory
        self.session = requests.Session()
        self.session.trust_env = False

    def send_request(self, method, path, **options):
        return self.session.request(method, f"{self.url}api/{path}", timeout=120, **options)

    def request_json(self, method, path, **options):
        response = self.send_request(method, path, **options)
        assert response.ok, response.text
        return response.json()

    def get(self, path, **query):
        return self.request_json("GET", path, params=query)

    def post(self, path, **body):
        return self.request_json("POST", path, json=body)

    def upload_file(self, content, name="jobs.csv"):
        content = content.encode() if isinstance(content, str) else content
        return self.request_json("POST", "uploads", params={"name": name}, data=content)["id"]

    def wait_for_job(self, review):
        deadline = time.monotonic() + 240
        while review["state"] == "working" and time.monotonic() < deadline:
            time.sleep(0.05)
            review = self.get(f"reviews/{review['id']}")
        return review

    def code_file(self, content, name="jobs.csv", **options):
        return self.wait_for_job(self.post("code-reviews", upload=self.upload_file(content, name), **options))

    def save_decision(self, review, number, version=0, reviewer="one", **verdict):
        route = "code-reviews" if review["kind"] == "codes" else "crosswalk-reviews"
        body = {"version": version, "reviewer": reviewer, **verdict}
        return self.send_request("PUT", f"{route}/{review['id']}/items/{number}", json=body)


@pytest.fixture(scope="session")
def start_server():
    @contextmanager
    def run_server(data_directory, *options):
        command = [sys.executable, "-m", "metier", "serve", "--port", "0", "--data", data_directory, *options]
        environment = {name: value for name, value in os.environ.items() if name != "METIER_TOKEN"}
        log_path = data_directory.with_suffix(".log")
        with log_path.open("w") as file, subprocess.Popen(command, stderr=file, env=environment) as process:
            try:
                while not (match := re.search(r"Metier is at (\S+) ", log_path.read_text())):
                    assert process.poll() is None, log_path.read_text()
                    time.sleep(0.05)
                yield ServerClient(process, match[1], data_directory)
            finally:
                process.terminate()
        assert "Traceback" not in log_path.read_text(), log_path.read_text()

    return run_server


@pytest.fixture(scope="session")
def crosswalk_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("crosswalk") / "grades.csv"
    path.write_text("source_code,target_code\nG1,51-3011\nG2,15-1252\nG2,15-1253\n")
    return path


@pytest.fixture(scope="session")
def server(start_server, tmp_path_factory, crosswalk_file):
    with start_server(
        tmp_path_factory.mktemp("data"), "--crosswalk", crosswalk_file, "--max-upload", "2"
    ) as server:
        yield server


@pytest.fixture(scope="session")
def taxonomy_files():
    return {"staff.csv": SOURCE_TAXONOMY, "trades.csv": TARGET_TAXONOMY}


@pytest.fixture(scope="session")
def create_crosswalk_review(server, taxonomy_files):
    """A factory for crosswalk reviews of two small taxonomies."""

    def create_review(**options):
        source, target = (server.upload_file(text, name) for name, text in taxonomy_files.items())
        review = server.wait_for_job(
            server.post("crosswalk-reviews", source=source, target=target, top=2, **options)
        )
        if review["state"] == "failed" and "download" in review["message"]:
            pytest.skip("needs a network, to download a model")
        assert review["state"] == "ready", review["message"]
        return review

    return create_review


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=30_000)
    names = os.environ.get("METIER_TEST_BROWSER", ""), *BROWSER_NAMES
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium: install it, or set METIER_TEST_BROWSER to its path")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error or a request to another host."""
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
        yield page
    assert not errors


@pytest.fixture
def open_review(page):
    """A function that opens a review's page as the reviewer "first", and waits until it accepts input."""
    from playwright.sync_api import expect

    def open_page(server, review):
        page.add_init_script("localStorage.reviewer = 'first'")
        route = "codes" if review["kind"] == "codes" else "crosswalks"
        page.goto(f"{server.url}#/{route}/{review['id']}")
        expect(page.locator("[aria-busy=false]")).to_be_visible()

    return open_page
