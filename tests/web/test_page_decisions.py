"""One deliberate action saves one decision, on the item and candidate that were displayed."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

# The repeats fix the order of the queue.
JOBS = "title\nanalyst\nanalyst\nanalyst\nconsultant\nconsultant\nspecialist\n"
DOUBLE_CLICK_MS = 500
FIND_OVERFLOWING = """elements => elements.filter(element => {
    const {left, right} = element.getBoundingClientRect();
    return left < 0 || right > innerWidth || element.scrollWidth > element.clientWidth + 1;
}).map(element => element.textContent)"""


def wait_until_ready(page):
    expect(page.locator("[aria-busy=false]")).to_be_visible()


def get_history(server, review):
    return server.get(f"reviews/{review['id']}/history")


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def hold_requests(page, url_pattern):
    """Simulate a slow server: block matching requests until the returned function is called."""
    blocked_routes, is_released = [], False

    def release_requests():
        nonlocal is_released
        is_released = True
        for route in blocked_routes:
            route.continue_()

    page.route(url_pattern, lambda route: route.continue_() if is_released else blocked_routes.append(route))
    return release_requests


@pytest.fixture
def code_review(server):
    return server.code_file(JOBS, review_below=1)


@pytest.fixture(params=["codes", "crosswalk"])
def review(request, create_crosswalk_review):
    return request.getfixturevalue("code_review") if request.param == "codes" else create_crosswalk_review()


def test_the_second_click_of_a_double_click_does_not_decide_the_next_item(page, open_review, server, review):
    open_review(server, review)
    page.locator(".accept").first.click()
    expect(page.locator(".progress")).to_contain_text("1 of 3")
    wait_until_ready(page)
    page.mouse.move(*get_center(page.locator(".accept").first))
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    wait_until_ready(page)
    assert [decision["item"] for decision in get_history(server, review)] == [1]


@pytest.mark.parametrize("interval_ms", [0, 200, 300])
def test_a_double_click_on_a_slow_server_saves_one_decision(
    page, open_review, server, code_review, interval_ms
):
    open_review(server, code_review)
    release_requests = hold_requests(page, "**/next?*")
    page.mouse.click(*get_center(page.locator(".accept").first))
    page.wait_for_timeout(interval_ms)
    release_requests()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.locator(".subject")).to_have_text("consultant")
    wait_until_ready(page)
    assert [decision["item"] for decision in get_history(server, code_review)] == [1]


def test_input_just_after_an_item_appears_is_ignored(page, open_review, server, review):
    page.clock.install(time=0)
    open_review(server, review)
    page.clock.pause_at(3600)
    page.locator(".accept").first.click()
    expect(page.locator(".progress")).to_contain_text("1 of 3")
    page.mouse.click(*get_center(page.locator(".accept").last))
    page.keyboard.press("1")
    page.keyboard.press("0")
    page.clock.resume()
    wait_until_ready(page)
    assert [decision["item"] for decision in get_history(server, review)] == [1]


def test_a_search_typed_while_the_next_item_loads_triggers_no_shortcut(
    page, open_review, server, code_review
):
    open_review(server, code_review)
    release_requests = hold_requests(page, "**/next?*")
    page.keyboard.type("1/la\n")
    release_requests()
    expect(page.locator(".subject")).to_have_text("consultant")
    wait_until_ready(page)
    page.keyboard.type("wyer")
    expect(page.get_by_label("Search the taxonomy")).to_have_value("lawyer")
    expect(page.locator(".candidates")).to_contain_text("Lawyers")
    assert [decision["item"] for decision in get_history(server, code_review)] == [1]


def test_enter_does_not_accept_a_search_result_that_was_not_displayed(page, open_review, server, code_review):
    open_review(server, code_review)
    release_requests = hold_requests(page, "**/search?*")
    page.keyboard.type("/pastry\n")
    release_requests()
    expect(page.locator(".candidates")).to_contain_text("Bakers")
    wait_until_ready(page)
    assert get_history(server, code_review) == []


@pytest.mark.parametrize("row_index", [0, 1])
def test_moving_the_pointer_across_candidates_keeps_the_selection(
    page, open_review, server, create_crosswalk_review, row_index
):
    review = create_crosswalk_review()
    open_review(server, review)
    row = page.locator(".candidates li").nth(row_index)
    expected_code = row.locator(".code").inner_text()
    if row_index:
        row.get_by_role("button", name="Select").click()
    page.mouse.move(*get_center(page.locator(".accept").first))
    button_center = get_center(page.get_by_role("button", name="exact", exact=True))
    page.mouse.move(*button_center, steps=20)
    page.mouse.click(*button_center)
    expect(page.locator(".candidates")).to_contain_text("✓ exact")
    [decision] = get_history(server, review)
    assert [link["code"] for link in decision["verdict"]["links"]] == [expected_code]


def test_a_double_click_on_reject_rejects_one_candidate(page, open_review, server, create_crosswalk_review):
    review = create_crosswalk_review()
    open_review(server, review)
    button = page.get_by_role("button", name="wrong")
    button.click()
    expect(page.locator(".candidates")).to_contain_text("rejected")
    wait_until_ready(page)
    page.mouse.move(*get_center(button))
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    wait_until_ready(page)
    assert len(get_history(server, review)) == 1


def test_an_overrides_download_reports_omitted_decisions(page, open_review, server):
    review = server.code_file("title,industry\nqwrtzp,bank\nzzxqk,\n", review_below=1)
    server.save_decision(review, 1, code="13-2051")
    server.save_decision(review, 2, code="51-3011")
    open_review(server, review)
    page.get_by_text("Download", exact=True).click()
    page.get_by_role("button", name="Overrides").click()
    expect(page.locator("#notice")).to_contain_text("omitted from the overrides: 1 with a description")


def test_a_search_for_a_group_code_lists_only_its_members(page, open_review, server, code_review):
    open_review(server, code_review)
    page.keyboard.type("/51-3020")
    expect(page.locator(".candidates .code")).to_have_text(["51-3021", "51-3022", "51-3023"])


def test_changing_a_read_option_keeps_the_chosen_columns(page, server):
    page.goto(server.url)
    file = {
        "name": "jobs.csv",
        "mimeType": "text/csv",
        "buffer": b"job title,previous\nbaker,cook\nnurse,vet\n",
    }
    page.locator("input[type=file]").set_input_files(file)
    title_select = page.locator("select[name=title]")
    title_select.select_option("previous")
    page.get_by_text("How to read the file").click()
    page.get_by_label("Header row").fill("2")
    page.keyboard.press("Tab")
    expect(title_select.locator("option:checked")).to_have_text("previous (not found)")
    expect(page.locator("select[name=title]:invalid")).to_be_visible()
    page.get_by_label("Header row").fill("1")
    page.keyboard.press("Tab")
    expect(page.locator(".preview th").first).to_have_text("job title")
    expect(title_select).to_have_value("previous")


def test_a_failed_request_removes_the_previous_titles_answer(page, server):
    page.goto(server.url)
    page.get_by_label("Job title").fill("baker")
    expect(page.locator(".answer")).to_contain_text("Bakers")
    page.route("**/api/code", lambda route: route.abort())
    page.get_by_label("Job title").fill("nurse")
    expect(page.locator(".result")).to_contain_text("cannot be reached")
    expect(page.locator(".answer")).to_have_count(0)


def test_any_decision_can_be_found_and_changed(page, open_review, server):
    titles = [f"qwrtzp {letter * 3}" for letter in "bcdfghjkmn"]
    review = server.code_file("\n".join(["title", *titles]), review_below=1)
    for number in range(1, 11):
        server.save_decision(review, number, code="29-1141" if number > 1 else "51-3011")
    open_review(server, review)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".decision")).to_have_count(10)
    page.get_by_label("Search the decisions").fill("BAKERS")
    expect(page.locator(".decision")).to_have_count(1)
    page.wait_for_timeout(DOUBLE_CLICK_MS)
    page.locator(".decision").click()
    expect(page.locator(".decided")).to_contain_text("Bakers")
    wait_until_ready(page)
    page.keyboard.press("w")
    expect(page.get_by_text("No decision matches")).to_be_visible()
    assert server.get(f"reviews/{review['id']}/items", q="not working")[0]["number"] == 1


def test_a_known_pair_can_be_reopened_and_no_match_asks_before_removing_it(
    page, open_review, server, create_crosswalk_review
):
    known = server.upload_file("source_code,target_code\nA1,T1\nA3,T3\n", "old.csv")
    review = create_crosswalk_review(known=known)
    open_review(server, review)
    page.get_by_label("Search the decisions").fill("T1")
    expect(page.locator(".decision")).to_have_count(1)
    page.locator(".decision").click()
    expect(page.locator(".decided")).to_contain_text("old.csv")
    wait_until_ready(page)
    page.keyboard.press("0")
    page.get_by_role("button", name="Cancel").press("Enter")
    assert len(get_history(server, review)) == 2
    expect(page.locator("dialog")).to_have_count(0)
    page.keyboard.press("0")
    page.get_by_role("button", name="Remove").press("Enter")
    expect(page.locator(".coverage")).to_contain_text("1 matched and 1 without a match")


def test_new_proposals_do_not_fail_another_reviewers_decision(
    page, open_review, server, create_crosswalk_review
):
    review = create_crosswalk_review()
    open_review(server, review)
    server.wait_for_job(server.post(f"crosswalk-reviews/{review['id']}/proposals"))
    page.keyboard.press("1")
    expect(page.locator(".progress")).to_contain_text("1 of 3")
    assert get_history(server, review)[0]["model"].endswith("round 1")


def test_search_accepts_partial_codes_and_typos_and_results_are_chosen_by_number(
    page, open_review, server, code_review
):
    open_review(server, code_review)
    for query, code in [("291141", "29-1141"), ("sofware developer", "15-1252"), ("29-11", "29-1122")]:
        page.get_by_label("Search the taxonomy").fill(query)
        expect(page.locator(".candidates .code").first).to_have_text(code)
    page.keyboard.press("Alt+2")
    expect(page.locator(".progress")).to_contain_text("1 of 3")
    assert get_history(server, code_review)[0]["verdict"]["code"] == "29-1123"


def test_a_narrow_touch_screen_fits_every_control(browser, server, review):
    with browser.new_context(viewport={"width": 320, "height": 640}, has_touch=True) as context:
        page = context.new_page()
        page.add_init_script("localStorage.reviewer = 'first'")
        page.goto(f"{server.url}#/{'codes' if review['kind'] == 'codes' else 'crosswalks'}/{review['id']}")
        wait_until_ready(page)
        page.get_by_role("button", name="Select").last.tap()
        expect(page.locator(".candidates li").last).to_have_attribute("aria-current", "true")
        page.get_by_text("Download", exact=True).tap()
        assert page.locator("main :is(button, .badge, .options)").evaluate_all(FIND_OVERFLOWING) == []
    assert get_history(server, review) == []
