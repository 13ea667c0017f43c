"""Moves and paths on the Careers page, in a real browser."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


def test_the_default_moves_keep_or_raise_pay(page, server):
    page.goto(f"{server.url}#/careers/registered nurse")
    moves = server.get("careers/moves", occupation="registered nurse")["moves"]
    expect(page.locator(".moves li")).to_have_count(len(moves))
    expect(page.locator(".moves .badge.bad")).to_have_count(0)
    page.get_by_label("Rank by").select_option("likelihood")
    expect(page.locator(".moves .badge.bad").first).to_be_visible()


def test_moves_into_an_occupation_show_both_wages(page, server):
    page.goto(f"{server.url}#/careers/registered nurse")
    page.get_by_label("Into this occupation").check()
    [move] = server.get("careers/moves", occupation="registered nurse", into=True, top=1)["moves"]
    expect(page.get_by_role("heading", name="Who could move into it")).to_be_visible()
    expected = f"${move['source_median_wage']:,} to ${move['target_median_wage']:,}"
    expect(page.locator(".moves li").first).to_contain_text(expected)


def test_a_path_is_listed_and_is_cleared_by_an_error(page, server):
    page.goto(f"{server.url}#/careers/cashier")
    page.get_by_label("Destination").fill("electrician")
    page.keyboard.press("Enter")
    steps = server.get("careers/path", start="cashier", end="electrician")["moves"]
    expect(page.locator(".career-path li a")).to_have_text([step["target_title"] for step in steps])
    page.get_by_label("Destination").fill("cashier")
    page.keyboard.press("Enter")
    expect(page.locator(".career-path .error")).to_contain_text("one occupation")
    expect(page.locator(".career-path li")).to_have_count(0)


def test_a_path_follows_its_limits(page, server):
    page.goto(f"{server.url}#/careers/cashier/soc/electrician")
    expect(page.locator(".steps")).to_be_in_viewport()
    with page.expect_request("**/api/careers/path?*") as request:
        page.get_by_label("A raise at each step").check()
    steps = request.value.response().json()["moves"]
    assert steps == server.get("careers/path", start="cashier", end="electrician", higher_pay=True)["moves"]
    expect(page.locator(".steps .title")).to_have_text([step["target_title"] for step in steps])


def test_an_uncertain_match_links_to_the_next_candidate(page, server):
    occupation = server.get("careers/occupation", occupation="cashier")
    occupation |= {"confidence": 0.4, "others": ["Bakers (51-3011.00)"]}
    page.route("**/api/careers/occupation?*", lambda route: route.fulfill(json=occupation), times=1)
    page.goto(f"{server.url}#/careers/cashier")
    page.get_by_role("link", name="Bakers (51-3011.00)").click()
    expect(page.locator(".hub")).to_have_text("Bakers")
