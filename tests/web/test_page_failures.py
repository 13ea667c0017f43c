"""Progress, failures and their remedies, in a real browser."""

import pytest

from metier import Taxonomy
from metier.crosswalk.layouts import COLUMNS_OPTION, SHEET_OPTION

expect = pytest.importorskip("playwright.sync_api").expect


def choose_file(page, name, content, index=0):
    buffer = content.encode() if isinstance(content, str) else content
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": buffer}
    page.locator("input[type=file]").nth(index).set_input_files(file)


def test_an_installed_taxonomy_is_offered_and_its_review_opens_after_a_restart(
    page, open_review, start_server, taxonomy_files, tmp_path, monkeypatch
):
    monkeypatch.setenv("METIER_HOME", str(tmp_path / "home"))
    (tmp_path / "trades.csv").write_text(taxonomy_files["trades.csv"])
    with start_server(tmp_path / "data") as server:
        Taxonomy.install("trades", tmp_path / "trades.csv")
        page.goto(server.url)
        expect(page.locator("select[name=model] option")).to_have_text(["soc", "isco", "trades"])
        page.get_by_label("Taxonomy").select_option("trades")
        page.get_by_label("Job title").fill("bread baker")
        expect(page.locator(".answer")).to_contain_text("T1", timeout=120_000)
        choose_file(page, "jobs.csv", "title\nqwrtzp\n")
        page.get_by_role("button", name="Code the file").click()
        expect(page.get_by_text("Coded to trades")).to_contain_text("level1")
        [review] = server.get("reviews")
        page.goto("about:blank")
    with start_server(tmp_path / "data") as server:
        open_review(server, review)
        expect(page.locator(".subject")).to_have_text("qwrtzp")


def test_a_slow_request_shows_the_servers_progress(page, server):
    page.route("**/api/code", lambda route: None)
    page.route("**/api/activities", lambda route: route.fulfill(json=[{"stage": "Fitting", "fraction": 0.4}]))
    page.goto(server.url)
    page.get_by_label("Job title").fill("baker")
    expect(page.locator("#activity")).to_contain_text("Fitting")
    expect(page.locator("#activity progress")).to_have_attribute("value", "0.4")


def test_a_failed_poll_is_reported_and_repeated(page, server):
    page.goto(server.url)
    page.route("**/api/reviews/*", lambda route: route.abort())
    choose_file(page, "jobs.csv", "title\nbaker\n")
    page.get_by_role("button", name="Code the file").click()
    expect(page.get_by_role("alert").filter(has_text="cannot be reached")).to_be_visible()
    page.unroute("**/api/reviews/*")
    expect(page.get_by_text("Nothing needs review")).to_be_visible()


def test_a_failed_file_is_started_again_once_its_cause_is_gone(page, server):
    upload = server.upload_file("")
    review = server.wait_for_job(server.post("code-reviews", upload=upload))
    page.add_init_script("localStorage.reviewer = 'first'")
    page.goto(f"{server.url}#/codes/{review['id']}")
    expect(page.get_by_role("alert")).to_contain_text("is empty")
    (server.data_directory / "uploads" / upload / "jobs.csv").write_text("title\nqwrtzp\n")
    page.get_by_role("button", name="Start again").click()
    expect(page.locator(".subject")).to_have_text("qwrtzp")
    assert server.send_request("POST", f"reviews/{review['id']}/retry").status_code == 409


def test_a_failed_file_names_the_field_to_set_and_is_replaced(page, server):
    review = server.code_file("a,b\nbig city,red van\n", "unnamed.csv")
    page.goto(f"{server.url}#/codes")
    entry = page.locator(".entry", has_text="unnamed.csv")
    expect(entry).to_contain_text("with “Title”")
    entry.get_by_role("link", name="Change the settings").click()
    page.locator("select[name=title]").select_option("b")
    page.get_by_role("button", name="Code the file").click()
    expect(page.get_by_text("unnamed.csv: 1 row")).to_be_visible()
    assert server.send_request("GET", f"reviews/{review['id']}").status_code == 404


def test_an_image_is_named_as_one(page, server):
    page.goto(server.url)
    choose_file(page, "scan.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    expect(page.get_by_role("alert").first).to_contain_text("is an image, not a table")


def test_a_list_of_titles_is_aligned_after_its_column_is_named(page, server, create_crosswalk_review):
    target = create_crosswalk_review()["settings"]["target"]
    source = server.upload_file("team,role\nKitchen,Bread baker\nWard,Staff nurse\n", "roles.csv")
    review = server.post(
        "crosswalk-reviews", source=source, target=target, source_layout={"title_column": "x"}
    )
    page.add_init_script("localStorage.reviewer = 'first'")
    page.goto(f"{server.url}#/crosswalks/{review['id']}")
    page.get_by_role("link", name="Change the settings").click()
    expect(page.locator("select[name=source] option:checked")).to_have_text("roles.csv")
    page.get_by_label("Title column").first.fill("role")
    page.get_by_role("button", name="Propose links").click()
    expect(page.locator(".detail").first).to_contain_text("Bread baker")


def test_advice_for_the_command_is_not_shown(page, server):
    page.goto(server.url)
    messages = [
        f"Rename them, or choose them with {COLUMNS_OPTION}.",
        f"Choose one with {SHEET_OPTION}. Or choose its two code columns with {COLUMNS_OPTION}.",
        "Choose one with `sheet` when you show or install the taxonomy.",
    ]
    script = "async messages => messages.map((await import('./pages/feedback.js')).formatMessage)"
    assert page.evaluate(script, messages) == [
        "Rename them.",
        "Save the one to read as a file of its own.",
        "Choose one with “Sheet”.",
    ]


def test_cancelling_the_name_prompt_offers_it_again(page, server):
    review = server.code_file("title\nqwrtzp\n")
    page.goto(f"{server.url}#/codes/{review['id']}")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("needs your name")
    page.get_by_role("button", name="Try again").click()
    page.get_by_role("textbox", name="Your name").fill("first")
    page.keyboard.press("Enter")
    expect(page.locator(".subject")).to_have_text("qwrtzp")


def test_a_page_that_failed_to_load_can_be_tried_again(page, server):
    page.route("**/api/catalogue", lambda route: route.abort(), times=1)
    page.goto(server.url)
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_label("Job title")).to_be_visible()
