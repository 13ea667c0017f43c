import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote, unquote

import pytest

from metier import MetierError, Taxonomy
from metier.taxonomy.publishers import PUBLISHERS, Download

pytestmark = pytest.mark.usefixtures("empty_home")
OFFICIAL_PUBLISHERS = dict(PUBLISHERS)


@pytest.fixture
def serve_release(monkeypatch):
    """Point a publisher at a server on loopback, which sends each file's responses in order."""
    responses = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            queue = responses[unquote(self.path[1:])]
            response = queue.pop(0) if len(queue) > 1 else queue[0]
            if isinstance(response, int):
                self.send_error(response)
                return
            content, length = response if isinstance(response, tuple) else (response, len(response))
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(content)

    def register_files(name, files, sha256=None):
        responses.update(files)
        urls = (f"http://127.0.0.1:{server.server_port}/{quote(file)}" for file in files)
        downloads = {"en": tuple(Download(url, sha256) for url in urls)}
        monkeypatch.setitem(PUBLISHERS, name, OFFICIAL_PUBLISHERS[name]._replace(downloads=downloads))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield register_files
        server.shutdown()


def test_a_download_is_retried_checked_and_kept(serve_release, write_release, capfd):
    content = write_release("onet_text", "db_31_0_text", zipped=True).read_bytes()
    responses = [503, (content[:100], len(content)), content]
    serve_release("onet", {"db_31_0_text.zip": responses}, hashlib.sha256(content).hexdigest())
    Taxonomy.install("onet", progress=True)
    assert "Downloading db_31_0_text.zip" in capfd.readouterr().err
    assert Taxonomy.installed() == ["onet"]
    assert Taxonomy.load("onet").release == "31.0"
    serve_release("onet", {"db_31_0_text.zip": [404]})
    assert Taxonomy.install("onet").release == "31.0"


def test_a_release_of_several_files_is_downloaded_whole(serve_release, write_release):
    directory = write_release("isco")
    serve_release("isco", {file.name: [file.read_bytes()] for file in directory.iterdir()})
    assert Taxonomy.install("isco").terms.equals(Taxonomy.load(directory).terms)


@pytest.mark.parametrize(
    ("response", "sha256", "cause"),
    [(403, None, "HTTP status 403"), (b"other", "0" * 64, "checksum"), (b"<html>Sign in", None, "damaged")],
)
def test_a_failed_download_says_what_to_do_and_changes_nothing(
    serve_release, write_release, empty_home, response, sha256, cause
):
    Taxonomy.install("onet", write_release("onet_text", "db_29_1"))
    serve_release("onet", {"db.zip": [response]}, sha256)
    with pytest.raises(MetierError, match=cause) as error:
        Taxonomy.install("onet", replace=True)
    assert OFFICIAL_PUBLISHERS["onet"].page_url in str(error.value)
    assert "metier taxonomy install onet --from PATH" in str(error.value)
    assert Taxonomy.load("onet").release == "29.1"
    assert [file.name for file in empty_home.glob("*/*")] == ["onet.zip"]


@pytest.mark.parametrize("name", ["isco", "soc2018", "uksoc", "noc"])
def test_the_readers_know_the_files_by_their_official_names(write_release, tmp_path, name):
    directory = write_release(name)
    expected = Taxonomy.load(directory)
    synthetic_files = sorted(file for file in directory.iterdir() if not file.name.startswith("cnp"))
    official = sorted(
        unquote(file.url.rpartition("/")[2]) for file in OFFICIAL_PUBLISHERS[name].downloads["en"]
    )
    for file, official_name in zip(synthetic_files, official, strict=True):
        file.rename(directory / official_name)
    assert Taxonomy.install(name, directory).terms.equals(expected.terms)


def test_names_choose_the_language(write_release):
    archive = write_release("esco", zipped=True)
    Taxonomy.install("ESCO:en", archive)
    Taxonomy.install("esco:de", archive)
    assert Taxonomy.installed() == ["esco", "esco:de"]
    assert Taxonomy.load("esco:en")["7512.1"].title == "baker"
    assert Taxonomy.load("esco:de")["7512.1"].title == "Bäcker/Bäckerin"


def test_another_release_takes_a_name_only_on_request(write_release):
    old, new = write_release("onet_text", "db_29_1"), write_release("onet_csv", "db_31_0")
    (new / "job_titles.csv").unlink()
    Taxonomy.install("onet", old)
    Taxonomy.install("onet", old)
    with pytest.raises(MetierError, match=r"already installed \(release 29.1\).*`replace`"):
        Taxonomy.install("onet", new)
    Taxonomy.install("onet", new, replace=True)
    assert Taxonomy.load("onet").release == "31.0"


def test_a_publishers_name_takes_its_renamed_file_but_no_other_release(write_release):
    file = next(write_release("isco").glob("*Structure*"))
    assert Taxonomy.install("isco", file.rename(file.with_name("mine.xlsx")))["7512"].title == "Bakers"
    with pytest.raises(MetierError, match="no release of onet"):
        Taxonomy.install("onet", write_release("esco"))


def test_installing_does_not_change_what_a_path_means(write_release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Taxonomy.install("jobs", write_release("isco"))
    (tmp_path / "jobs").mkdir()
    assert Taxonomy.load("jobs").release == "08"
    (tmp_path / "jobs").rmdir()
    write_release("noc", "jobs")
    write_release("noc", "soc")
    assert (Taxonomy.load("jobs").name, Taxonomy.load("soc").name) == ("noc", "soc")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("soc", "built in"),
        ("isco:it", "built in"),
        ("../up", "cannot be a name"),
        ("mine", "install mine --from PATH"),
        ("noc:de", "It has: en, fr"),
        ("cp2021", "istat.it.*\n.*install cp2021 --from PATH"),
    ],
)
def test_names_that_cannot_be_downloaded_say_why(name, message):
    with pytest.raises(MetierError, match=message):
        Taxonomy.install(name)


def test_a_damaged_installation_can_be_removed(write_release, empty_home):
    Taxonomy.install("noc", write_release("noc"))
    (empty_home / "taxonomies/noc.zip").write_text("x")
    with pytest.raises(MetierError, match=r"damaged.*metier taxonomy remove noc"):
        Taxonomy.load("noc")
    Taxonomy.remove("noc")
    with pytest.raises(MetierError, match="Run: metier taxonomy install noc"):
        Taxonomy.load("noc")
    with pytest.raises(MetierError, match="not installed"):
        Taxonomy.remove("noc")


def test_a_home_that_cannot_be_written_names_the_setting(monkeypatch, tmp_path):
    table = tmp_path / "jobs.csv"
    table.write_text("code,title\nA,Baker\n")
    monkeypatch.setenv("METIER_HOME", str(table / "home"))
    with pytest.raises(MetierError, match="METIER_HOME"):
        Taxonomy.install("ours", table)


def test_a_refused_download_is_not_retried(serve_release, write_release):
    content = write_release("onet_text", "db_31_0_text", zipped=True).read_bytes()
    serve_release("onet", {"db_31_0_text.zip": [403, content]})
    with pytest.raises(MetierError, match="HTTP status 403"):
        Taxonomy.install("onet")


def test_a_release_is_installed_without_a_refused_optional_file(
    serve_release, write_release, monkeypatch, caplog
):
    files = {file.name: [file.read_bytes()] for file in write_release("isco").iterdir()}
    serve_release("isco", files | {"extra.xlsx": [403]})
    *required, extra = PUBLISHERS["isco"].downloads["en"]
    monkeypatch.setitem(PUBLISHERS["isco"].downloads, "en", (*required, extra._replace(is_optional=True)))
    Taxonomy.install("isco")
    assert Taxonomy.installed() == ["isco"]
    assert "extra.xlsx (HTTP status 403)" in caplog.text
