"""Every screen, checked by axe-core in both colour schemes and at 320 px; focus; and text direction."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
Axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe

ARABIC_TITLE = "زخرفي (2)!"
JOBS = f"title\n{ARABIC_TITLE}\n{ARABIC_TITLE}\n{'看護師' * 30}\nbaker\n"
# The results of the other rules depend on neither the viewport nor the colour scheme.
LAYOUT_RULES = ["color-contrast", "link-in-text-block", "scrollable-region-focusable", "target-size"]
LIST_VIOLATIONS = """async (options) => {
  const { violations } = await axe.run({ ...options, resultTypes: ["violations"] });
  return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.target}`));
}"""
GET_OVERFLOW = "document.documentElement.scrollWidth - innerWidth"
GET_CHARACTER_POSITIONS = """(element) => {
  const text = document.createTreeWalker(element, NodeFilter.SHOW_TEXT).nextNode();
  return [0, text.length - 1].map((offset) => {
    const range = new Range();
    range.setStart(text, offset);
    range.setEnd(text, offset + 1);
    return range.getBoundingClientRect().left;
  });
}"""


@pytest.fixture(scope="module")
def review(server):
    return server.code_file(JOBS, review_below=0.9)


@pytest.fixture
def check_screen(page, server):
    """A function that waits for a selector, and asserts that the screen has no violation or overflow."""
    page.add_init_script("localStorage.reviewer = 'first'")
    page.goto(server.url)
    page.evaluate(Axe().axe_script)

    def check(selector):
        expect(page.locator(selector).first).to_be_visible()
        page.set_viewport_size({"width": 320, "height": 640})
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(GET_OVERFLOW) == 0
        assert page.evaluate(LIST_VIOLATIONS, {"runOnly": LAYOUT_RULES}) == []
        page.set_viewport_size({"width": 1280, "height": 720})
        page.emulate_media(color_scheme="light")
        assert page.evaluate(LIST_VIOLATIONS, {}) == []

    return check


def test_the_screens_of_a_coded_file_are_accessible(page, check_screen):
    page.get_by_label("Job title").fill("night baker")
    file = {"name": "jobs.csv", "mimeType": "text/csv", "buffer": JOBS.encode()}
    page.locator("input[type=file]").set_input_files(file)
    check_screen(".page:has(.evidence) .preview")
    page.get_by_role("button", name="Code the file").click()
    page.get_by_role("link", name="Review them").click()
    expect(page.locator("[aria-busy=false]")).to_be_visible()
    page.keyboard.press("0")
    check_screen(".page:has([aria-busy=false]) .decision")
    page.get_by_role("link", name="Counts").click()
    check_screen(".chart")


def test_the_crosswalk_screens_are_accessible(page, server, create_crosswalk_review, check_screen):
    page.goto(f"{server.url}#/crosswalks/{create_crosswalk_review()['id']}")
    check_screen("[aria-busy=false] .verdicts")
    page.get_by_role("link", name="Review a crosswalk").click()
    check_screen(".entry")
    page.get_by_role("button", name="Delete").first.click()
    check_screen("dialog")


def test_the_skills_resume_and_careers_screens_are_accessible(page, check_screen):
    page.get_by_role("link", name="Skills").click()
    page.get_by_role("button", name="Try an example").click()
    check_screen("mark")
    page.get_by_role("link", name="Résumé").click()
    expect(page.get_by_role("heading", name="Match a résumé")).to_be_visible()
    page.get_by_role("button", name="Try an example").click()
    check_screen(".moves")
    page.get_by_role("link", name="Find a path").first.click()
    check_screen(".page:has(.steps) .suggestions li")


def test_a_right_to_left_title_ends_at_its_left(page, server, review, open_review):
    open_review(server, review)
    expect(page.locator(".subject")).to_have_text(ARABIC_TITLE)
    first_left, last_left = page.locator(".subject").evaluate(GET_CHARACTER_POSITIONS)
    assert last_left < first_left


def test_the_next_title_is_scrolled_into_view_on_a_small_screen(page, server, open_review):
    page.set_viewport_size({"width": 320, "height": 300})
    open_review(server, server.code_file("title\nanalyst\nanalyst\ntechnician\n", review_below=0.9))
    page.get_by_role("button", name="Skip").click()
    expect(page.locator(".subject", has_text="technician")).to_be_in_viewport()


def test_focus_follows_navigation_and_returns_from_a_menu(page, server, review):
    page.goto(server.url)
    page.get_by_role("link", name="Review codes").press("Enter")
    expect(page.get_by_role("main")).to_be_focused()
    menu_button = page.locator(".menu summary").first
    menu_button.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Escape")
    expect(menu_button).to_be_focused()
