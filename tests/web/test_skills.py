"""The skills route, and the Skills page in a real browser."""

import pytest

from metier.skills.extractor import MAX_TEXT_LENGTH, SkillExtractor

expect = pytest.importorskip("playwright.sync_api").expect

# Each emoji is one code point, and two UTF-16 code units.
POSTING = (
    "🚀🚀 Join us! <img src=x onerror=zzxq()>\nYou will write SQL and do payroll.\nNo welding is needed."
)


def test_the_route_returns_the_librarys_skills(server):
    expected = SkillExtractor.load().extract([POSTING], offsets=True).drop("row", "rank")
    skills = server.post("skills", text=POSTING)["skills"]
    assert skills == [row | {"skill_uri": None} for row in expected.to_dicts()]


@pytest.mark.parametrize("texts", [[POSTING, "", "welding"], []])
def test_a_batch_gives_each_text_its_own_skills(server, texts):
    expected = [{"skills": server.post("skills", text=text)["skills"]} for text in texts]
    assert server.post("skills/batch", texts=texts)["results"] == expected


def test_plain_text_converts_html_and_its_offsets(server):
    html = "<h2>🚀 R&amp;D</h2> <ul><li>Write <b>SQL</b> code<li>Do payroll</ul>"
    result = server.post("skills", text=html, plain_text=True)
    assert result["text"] == "🚀 R&D\n• Write SQL code\n• Do payroll"
    evidence = [result["text"][skill["evidence_start"] : skill["evidence_end"]] for skill in result["skills"]]
    assert evidence == [skill["skill_evidence"] for skill in server.post("skills", text=html)["skills"]]
    assert "payroll" in evidence


def test_a_text_over_the_limit_is_refused(server):
    response = server.send_request("POST", "skills", json={"text": "a" * (MAX_TEXT_LENGTH + 1)})
    assert response.status_code == 422


def test_the_page_highlights_the_evidence_of_a_selected_skill(page, server):
    page.goto(f"{server.url}#/skills")
    page.get_by_label("Posting").fill(POSTING)
    page.get_by_role("button", name="Find the skills").click()
    expect(page.locator(".posting")).to_have_text(POSTING)
    expect(page.locator("mark", has_text="welding")).to_have_count(0)
    page.locator(".skills button", has_text="payroll").first.press("Enter")
    expect(page.locator("mark[aria-current]")).to_have_text("payroll")
    page.locator("mark", has_text="SQL").click()
    expect(page.locator(".skills [aria-current]").first).to_contain_text("SQL")


def test_a_failed_request_clears_the_skills_and_can_be_repeated(page, server):
    page.goto(f"{server.url}#/skills")
    page.get_by_role("button", name="Try an example").click()
    expect(page.locator("mark").first).to_be_visible()
    page.route("**/api/skills", lambda route: route.abort(), times=1)
    page.get_by_label("Lowest confidence").select_option("0.5")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.locator("mark")).to_have_count(0)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("mark").first).to_be_visible()
