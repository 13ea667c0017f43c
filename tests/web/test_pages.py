"""The pages, in a real browser."""

import polars as pl
import pytest

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x onerror=zzxq()>zzxq"
JOBS = f"id,Job Title\n1,baker\n2,analyst\n3,Analyst\n4,{MARKUP}\n5,qwrtzp\n"


def submit_reviewer_name(page, name):
    page.get_by_role("textbox", name="Your name").fill(name)
    page.keyboard.press("Enter")


def send_key(page, key):
    expect(page.locator("[aria-busy=false]")).to_be_visible()
    page.keyboard.press(key)


def download_export(page, label):
    page.get_by_text("Download", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("button", name=label, exact=True).click()
    return download.value


def test_a_typed_title_shows_its_code_path_and_evidence(page, server):
    page.goto(server.url)
    page.get_by_label("Job title").fill("night baker")
    expect(page.locator(".answer")).to_contain_text("51-3011")
    expect(page.locator(".path li").first).to_contain_text("Production Occupations")
    expect(page.locator(".evidence")).to_contain_text("night")
    page.get_by_label("Level").select_option("major")
    expect(page.locator(".answer")).to_contain_text("51-0000")


def test_a_file_is_coded_reviewed_from_the_keyboard_and_downloaded(page, server):
    page.goto(server.url)
    file = {"name": "stellenanzeigen für mai.csv", "mimeType": "text/csv", "buffer": JOBS.encode()}
    page.locator("input[type=file]").set_input_files(file)
    expect(page.locator("select[name=title]")).to_have_value("Job Title")
    expect(page.locator(".preview")).to_contain_text(MARKUP)
    page.get_by_label("Send to review").select_option("0.8")
    page.get_by_role("button", name="Code the file").click()
    page.get_by_role("link", name="Review them").click()
    submit_reviewer_name(page, "first")

    subject = page.locator(".subject")
    expect(subject).to_have_text("analyst")
    second_code = page.locator(".candidates .code").nth(1).inner_text()
    send_key(page, "1")
    expect(subject).to_have_text(MARKUP)
    send_key(page, "u")
    expect(subject).to_have_text("analyst")
    send_key(page, "ArrowDown")
    send_key(page, "Enter")
    expect(subject).to_have_text(MARKUP)
    send_key(page, "s")
    expect(subject).to_have_text("qwrtzp")
    send_key(page, "/")
    page.keyboard.type("bakers\n")
    expect(subject).to_have_text(MARKUP)
    send_key(page, "0")
    expect(page.get_by_text("Nothing is left to review")).to_be_visible()
    assert page.locator("main img").count() == 0

    download = download_export(page, "CSV")
    assert download.suggested_filename == "stellenanzeigen für mai-coded.csv"
    assert pl.read_csv(download.path())["occupation_code"].to_list() == [
        "51-3011",
        second_code,
        second_code,
        None,
        "51-3011",
    ]


def test_a_conflict_displays_the_other_reviewers_decision(page, server):
    review = server.code_file(JOBS)
    page.goto(f"{server.url}#/codes/{review['id']}")
    submit_reviewer_name(page, "first")
    expect(page.locator(".subject")).to_be_visible()
    server.save_decision(review, 1, reviewer="second", code="51-3011")
    send_key(page, "w")
    expect(page.locator("#notice")).to_contain_text("not saved")
    expect(page.locator(".decided")).to_contain_text("second")


def test_a_crosswalk_is_proposed_reviewed_and_exported(page, server, create_crosswalk_review, taxonomy_files):
    create_crosswalk_review()
    page.goto(f"{server.url}#/crosswalks")
    for index, (name, text) in enumerate(taxonomy_files.items()):
        page.locator("input[type=file]").nth(index).set_input_files(
            {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
        )
        expect(page.locator("option:checked").nth(index)).to_have_text(name)
    page.get_by_role("button", name="Propose links").click()
    submit_reviewer_name(page, "first")

    source, target = page.locator(".detail").first, page.locator(".detail").last
    expect(source).to_contain_text("Bakes bread and rolls.")
    expect(target).to_contain_text("Mix and bake dough.")
    send_key(page, "b")
    expect(page.locator(".candidates")).to_contain_text("✓ broader")
    send_key(page, "Enter")
    expect(source).to_contain_text("Staff nurse")
    send_key(page, "0")
    expect(source).to_contain_text("<i>Lorry</i> driver")
    send_key(page, "x")
    expect(target).to_contain_text("Drive buses.")
    expect(page.locator(".coverage")).to_contain_text("1 matched and 1 without a match, of 3")
    page.get_by_role("button", name="Propose again").click()
    expect(page.locator(".candidates li").last).to_contain_text("rejected")
    assert "skos:broadMatch" in download_export(page, "SSSOM").path().read_text()


def test_careers_show_a_graph_the_profiles_of_its_nodes_and_moves(page, server):
    page.goto(f"{server.url}#/careers")
    page.get_by_label("Occupation").fill("dental assistant")
    page.keyboard.press("Enter")
    expect(page.locator(".hub")).to_have_text("Dental Assistants")
    for node in (page.locator(".node").first, page.locator(".node").last):
        node.click()
        expect(page.locator(".detail h2")).to_contain_text(node.inner_text())
    page.get_by_label("Higher pay").check()
    [best] = server.get("careers/moves", occupation="dental assistant", higher_pay=True, top=1)["moves"]
    expect(page.locator(".moves li").first).to_contain_text(best["target_title"])
    expect(page.locator(".moves .badge.bad")).to_have_count(0)


def test_the_pages_ask_for_the_servers_token(page, start_server, tmp_path):
    with start_server(tmp_path / "data", "--token", "a-token-for-these-tests") as server:
        page.goto(server.url)
        page.get_by_role("textbox", name="Access token").fill("a-token-for-these-tests")
        page.keyboard.press("Enter")
        page.get_by_label("Job title").fill("baker")
        expect(page.locator(".answer")).to_contain_text("Bakers")


def test_a_crosswalk_review_starts_from_known_pairs(page, server, create_crosswalk_review, taxonomy_files):
    create_crosswalk_review()
    page.goto(f"{server.url}#/crosswalks")
    files = taxonomy_files | {"old.csv": "source_code,target_code\nA1,T1\nA2,T9\nA3,T3\n"}
    for index, (name, text) in enumerate(files.items()):
        file = {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
        page.locator("input[type=file]").nth(index).set_input_files(file)
        expect(page.locator("option:checked").nth(index)).to_have_text(name)
    page.get_by_role("button", name="Propose links").click()
    submit_reviewer_name(page, "first")
    expect(page.locator(".detail").first).to_contain_text("Staff nurse")
    expect(page.locator(".coverage")).to_contain_text("2 matched")
    expect(page.get_by_text("A2 to T9")).to_be_visible()


def test_careers_start_with_onet_where_the_server_has_it(page, server):
    catalogue = server.get("catalogue") | {"taxonomies": ["onet", "soc"]}
    page.route("**/api/catalogue", lambda route: route.fulfill(json=catalogue))
    page.goto(f"{server.url}#/careers")
    expect(page.locator("select[name=within]")).to_have_value("onet")
