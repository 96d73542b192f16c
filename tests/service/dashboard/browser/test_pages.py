"""Navigation, search, charts, polling and keys."""

import re

import pytest
from playwright.sync_api import expect

from service.dashboard.overview import PAGE_SIZE
from tests.service.dashboard.browser.actions import (
    assert_no_overflow_on_phone,
    click_button,
    get_button,
    get_heading,
    get_stat,
    open_dialog,
    trigger_poll,
)
from tests.support.server import Server


def test_a_stall_shows_the_age_of_the_figures_and_polling_recovers(
    server, name, open_page, proxy, send_traffic
):
    server.create(name)
    page = open_page(name)
    expect(get_heading(page, "Waiting for traffic")).to_be_visible()
    fault = proxy.hold_requests(f"/overview/{name}")
    with page.expect_request(f"**/overview/{name}"):
        trigger_poll(page)
    page.clock.fast_forward(6_000)
    notice = page.locator("#connection")
    expect(notice).to_contain_text(
        re.compile(r"slow to answer. These figures are \d+ seconds old.")
    )
    fault.release_requests()
    expect(notice).to_be_empty()

    send_traffic(name, {"a": 0, "b": 0}, 7)
    page.clock.fast_forward(2_000)
    expect(get_stat(page, "Trials").locator("strong")).to_have_text("7")


def test_chart_readouts_work_by_keyboard_and_touch(server, name, open_page, send_traffic):
    server.create(name)
    for _ in range(4):
        send_traffic(name, {"a": 0.1, "b": 0.3}, 200)
    points = server.get(f"{name}/timeline")["points"]
    page = open_page(name)
    chart = page.get_by_role("slider", name="Traffic share")
    chart.press("Home")
    chart.press("ArrowRight")
    expect(chart).to_have_attribute("aria-valuenow", "1")
    expect(chart.locator(".readout")).to_contain_text("b: ")

    regret = page.get_by_role("slider", name="Regret")
    regret.tap(position={"x": regret.bounding_box()["width"] - 2, "y": 50})
    displayed = regret.locator(".readout div").last.inner_text().removeprefix("rewards given up: ")
    assert float(displayed) == pytest.approx(points[-1]["regret"], rel=0.1)
    expect(page.locator(".readout")).to_have_count(1)


def test_any_of_a_thousand_arms_can_be_found_while_the_page_updates(
    server, name, open_page, send_traffic
):
    rates = {f"arm-{number}": number / 2000 for number in reversed(range(1000))}
    server.create(name, list(rates))
    send_traffic(name, rates, 1000)
    page = open_page(name)
    expect(page.get_by_text("of 1,000 arms")).to_be_visible()
    assert page.locator("tbody tr").count() <= 11
    assert_no_overflow_on_phone(page)

    page.get_by_label("Find an arm").press_sequentially("ARM-1")
    send_traffic(name, rates, 1)
    trigger_poll(page)
    expect(get_stat(page, "Trials")).to_contain_text("1,001")
    page.keyboard.type("2")
    expect(page.get_by_text("10 of 11 arms")).to_be_visible()
    expect(page.locator("td.name").first).to_have_text("arm-12")


def test_the_registry_keeps_its_search_scroll_position_and_focus(server, name, open_page):
    query = f"z-{name}-z"
    for number in range(1, PAGE_SIZE + 1):
        server.create(f"{name}-{number:02}", hypothesis=query)
    server.create(query)
    page = open_page()
    page.get_by_role("searchbox").fill(query)
    links = page.locator("td a")
    expect(links.first).to_have_text(query)
    expect(links.last).to_have_text(f"{name}-{PAGE_SIZE - 1}")
    links.nth(1).focus()
    server.create(f"{name}-00", hypothesis=query)
    trigger_poll(page)
    expect(links.nth(1)).to_have_text(f"{name}-00")
    expect(page.get_by_role("link", name=f"{name}-01")).to_be_focused()
    assert_no_overflow_on_phone(page)

    link = page.get_by_role("link", name=f"{name}-40")
    link.scroll_into_view_if_needed()
    scroll_y = page.evaluate("scrollY")
    link.click()
    expect(get_heading(page, f"{name}-40")).to_be_in_viewport()
    for navigate in (page.go_back, page.reload):
        navigate()
        expect(link).to_be_in_viewport()
        expect(page.get_by_role("searchbox")).to_have_value(query)
        assert page.evaluate("scrollY") == scroll_y > 0

    click_button(page, "Next")
    expect(links).to_have_text([f"{name}-{PAGE_SIZE - 1}", f"{name}-{PAGE_SIZE}"])
    page.get_by_label("Phase").select_option("concluded")
    expect(get_heading(page, "Nothing matches")).to_be_visible()


def test_an_unknown_experiment_links_to_the_registry(open_page):
    page = open_page("absent", allow_failed_requests=True)
    expect(get_heading(page, "No such experiment")).to_be_visible()
    page.get_by_role("link", name="See all experiments").click()
    expect(get_heading(page, "Experiments")).to_be_visible()


def test_keys_are_requested_and_a_lost_server_is_reported(tmp_path, open_page):
    read_key, admin_key = "the-read-key-of-this-test", "the-admin-key-of-this-test"
    with Server(
        tmp_path, env={"PULLARM_READ_KEY": read_key, "PULLARM_ADMIN_KEY": admin_key}
    ) as server:
        page = open_page(origin=server, allow_failed_requests=True)
        page.get_by_label("Key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That key is not valid.")
        page.get_by_label("Key").fill(read_key)
        page.keyboard.press("Enter")
        expect(get_heading(page, "No experiments yet")).to_be_visible()

        server.http.headers["authorization"] = f"Bearer {admin_key}"
        server.create("guarded")
        trigger_poll(page)
        page.get_by_role("link", name="guarded").click()
        click_button(open_dialog(page, "Pause"), "Pause")
        expect(page.get_by_role("alert")).to_have_text("This step needs the admin key.")
        page.keyboard.type(admin_key)
        page.keyboard.press("Enter")
        expect(get_button(page, "Resume")).to_be_visible()

    trigger_poll(page)
    expect(page.get_by_text("The server is not answering.")).to_be_visible()
    expect(get_heading(page, "guarded")).to_be_visible()
    click_button(page, "Forget key")
    assert page.evaluate("sessionStorage.length") == 0
