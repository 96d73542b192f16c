"""Steps taken from the page: preconditions, previews, and slow or failing requests."""

import re

import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser.actions import (
    LATENCY_METRICS,
    LONG_PLAN,
    PHONE_VIEWPORT,
    click_button,
    enroll_units,
    fill_fields,
    get_button,
    get_card,
    get_heading,
    get_stat,
    open_dialog,
    review_plan,
    send_latencies,
    submit_dialog,
    trigger_poll,
)
from tests.support.server import EXPERIMENTS, wait_until


def list_steps(server, name):
    return [entry["step"] for entry in server.get(name)["history"]]


def test_conclude_shows_a_concurrent_conclusion(server, name, open_page):
    server.create(name)
    page = open_page(name)
    dialog = open_dialog(page, "Conclude")
    server.post(f"{name}/conclude", arm="b")
    trigger_poll(page)
    expect(dialog.get_by_role("alert")).to_contain_text("Concluded with b.")
    expect(get_button(dialog, "Conclude")).to_have_count(0)

    click_button(dialog, "Continue from the new state")
    submit_dialog(dialog, "Roll back")
    expect(get_card(page, "History")).to_contain_text("Rolled back from b to a")
    expect(page.get_by_text("Rolled back. Everyone gets a.")).to_be_visible()


def test_conclude_cannot_end_a_round_that_the_page_has_not_seen(server, name, open_page, proxy):
    server.create(name)
    page = open_page(name, allow_failed_requests=True)
    dialog = open_dialog(page, "Conclude")
    polls = proxy.hold_requests(f"/overview/{name}")
    server.post(f"{name}/conclude", arm="b")
    server.post(f"{name}/next-round", arms=["c"])
    with page.expect_response("**/conclude") as response:
        click_button(dialog, "Conclude")
    assert response.value.status == 412
    polls.release_requests()
    expect(dialog.get_by_role("alert")).to_contain_text("Began a new round.")
    assert server.get(name)["phase"] == "explore"


def test_a_blank_rate_freezes_the_reviewed_plan(server, name, open_page, send_traffic):
    def get_default_plan():
        path = f"{EXPERIMENTS}/{name}/freeze?dry_run=true"
        return server.http.post(path, json={"mde": 0.02, "winner": "b"}).json().get("plan")

    server.create(name, uniform_share=1, window_seconds=2, lateness_seconds=0)
    send_traffic(name, {"a": 0.4, "b": 0.5}, 300)
    page = open_page(name)
    dialog = open_dialog(page, "Freeze into a test")
    wait_until(get_default_plan)
    fill_fields(dialog, {"Effect to detect": 2})
    with page.expect_response("**/freeze?dry_run=true") as response:
        review_plan(page)
    reviewed = response.value.json()["plan"]
    displayed = re.search(r"present rate of ([\d.]+)%", dialog.inner_text())[1]
    assert float(displayed) == pytest.approx(100 * reviewed["baseline"], abs=0.01)
    expect(dialog).to_contain_text(f"{sum(reviewed['required_units'].values()):,} units")

    send_traffic(name, {"a": 0, "b": 0}, 300)
    wait_until(lambda: (plan := get_default_plan()) and plan["baseline"] < reviewed["baseline"])
    submit_dialog(dialog, "Freeze")
    frozen = server.get(name)["plan"]
    assert frozen == reviewed | {"frozen_at": frozen["frozen_at"]}


@pytest.mark.parametrize("action", ["enter", "double_click"])
def test_an_implausible_plan_is_reviewed_and_acknowledged(server, name, open_page, action):
    server.create(name)
    page = open_page(name)
    page.set_viewport_size(PHONE_VIEWPORT)
    dialog = open_dialog(page, "Freeze into a test")
    fill_fields(dialog, {"Present rate": 5, "Effect to detect": 0.005})
    expect(dialog).to_contain_text("over both arms")
    if action == "enter":
        page.keyboard.press("Enter")
        page.keyboard.press("Enter")
    else:
        get_button(dialog, "Review the plan").dblclick()
    expect(get_heading(page, "Freeze this plan?")).to_be_in_viewport()
    expect(dialog.get_by_text("This test may never finish.")).to_be_in_viewport()
    page.clock.fast_forward(1_000)
    click_button(dialog, "Freeze")
    assert server.get(name)["phase"] == "explore"

    dialog.get_by_label("Freeze it anyway").check()
    submit_dialog(dialog, "Freeze")
    assert server.get(name)["plan"]["mde"] == 0.00005


def test_a_second_click_does_not_freeze_a_plausible_plan(server, name, open_page):
    server.create(name)
    dialog = open_dialog(open_page(name), "Freeze into a test")
    fill_fields(dialog, {"Present rate": 5, "Effect to detect": 1})
    expect(dialog).to_contain_text("over both arms")
    # Both clicks go to the button itself, although the first one moves it.
    get_button(dialog, "Review the plan").evaluate(
        "async button => { button.click(); await new Promise(f => setTimeout(f)); button.click(); }"
    )
    click_button(dialog, "Edit")
    expect(dialog.get_by_label("Effect to detect")).to_have_value("1")
    assert server.get(name)["phase"] == "explore"


def test_freeze_while_paused_says_that_it_stays_paused(server, name, open_page):
    server.create(name)
    server.post(f"{name}/pause")
    page = open_page(name)
    dialog = open_dialog(page, "Freeze into a test")
    fill_fields(dialog, {"Present rate": 5, "Effect to detect": 1})
    review_plan(page)
    for text in ("The experiment stays paused.", "after you resume"):
        expect(dialog).to_contain_text(text)
    for text in ("split evenly", "Ends by", "Cannot end before"):
        expect(dialog).not_to_contain_text(text)
    submit_dialog(dialog, "Freeze")
    expect(page.get_by_text("The test is paused")).to_be_visible()
    expect(get_card(page, "Progress")).to_contain_text("Paused since")


def test_a_rejected_plan_is_explained_in_the_units_of_the_form(
    server, name, open_page, send_traffic
):
    server.create(name)
    page = open_page(name, allow_failed_requests=True)
    dialog = open_dialog(page, "Freeze into a test")
    page.keyboard.type("50")
    expect(dialog.get_by_label("Present rate")).to_have_attribute("aria-invalid", "true")
    send_traffic(name, {"a": 0.1, "b": 0.5}, 23)
    trigger_poll(page)
    expect(get_stat(page, "Trials")).to_contain_text("23")
    expect(dialog.get_by_label("Effect to detect")).to_be_focused()

    fill_fields(dialog, {"Present rate": 60})
    expect(dialog.get_by_role("alert")).to_have_text(
        "It must be large enough to detect, and keep the present rate within 0% to 100%."
    )


def test_a_slow_step_cannot_be_cancelled(server, name, open_page, proxy):
    server.create(name)
    page = open_page(name)
    fault = proxy.hold_requests("/pause")
    dialog = open_dialog(page, "Pause")
    click_button(dialog, "Pause")
    expect(get_button(dialog, "Cancel")).to_be_disabled()
    for key in ("Escape", "Escape", "Enter"):
        page.keyboard.press(key)
    expect(get_button(dialog, "Working…")).to_be_visible()
    fault.release_requests()
    expect(get_button(page, "Resume")).to_be_visible()
    expect(dialog).to_have_count(0)


@pytest.mark.parametrize(
    "body", [{"html": "<h1>Bad Gateway</h1>"}, {"json": {"error": "upstream"}}]
)
def test_a_502_offers_a_retry(server, name, open_page, proxy, body):
    server.create(name)
    page = open_page(name, allow_failed_requests=True)
    fault = proxy.fail_requests("/conclude", **body)
    dialog = open_dialog(page, "Conclude")
    click_button(dialog, "Conclude")
    expect(dialog.get_by_role("alert")).to_contain_text("The server answered with status 502.")
    fault.release_requests()
    submit_dialog(dialog, "Try again")
    assert list_steps(server, name) == ["create", "conclude"]


def test_a_step_whose_response_is_lost_shows_its_outcome(server, name, open_page, proxy):
    server.create(name)
    page = open_page(name, allow_failed_requests=True)
    proxy.fail_requests("/pause", is_forwarded=True)
    dialog = open_dialog(page, "Pause")
    click_button(dialog, "Pause")
    expect(dialog.get_by_role("alert")).to_contain_text("the experiment has changed. Paused.")
    expect(dialog.get_by_role("button")).to_have_text(["Close"])


def test_a_note_with_an_unchanged_arm_is_kept(server, name, open_page):
    server.create(name)
    server.post(f"{name}/conclude", arm="b")
    page = open_page(name)
    dialog = open_dialog(page, "Roll back")
    dialog.get_by_label("Arm for everyone").select_option("b")
    click_button(dialog, "Add the note")
    expect(dialog.get_by_label("Note", exact=True)).to_be_focused()
    page.keyboard.type("Reviewed again")
    submit_dialog(dialog, "Add the note")
    expect(get_card(page, "History")).to_contain_text("Added a noteReviewed again")


def test_concluding_with_a_harmful_arm_warns_and_keeps_the_alarm(server, name, open_page):
    server.create(name, metrics=LATENCY_METRICS, plan=LONG_PLAN, on_harm="alert")
    send_latencies(
        server, name, enroll_units(server, name, {"a": 90, "b": 90}), {"a": 50, "b": 900}
    )
    page = open_page(name)
    dialog = open_dialog(page, "Conclude")
    dialog.get_by_label("Arm for everyone").select_option("b")
    expect(dialog).to_contain_text("This arm shows harm. b is 850 worse than control on latency")
    submit_dialog(dialog, "Conclude")
    expect(page.get_by_text("Everyone gets b.")).to_be_visible()
    expect(page.get_by_text("Signs of harm.")).to_be_visible()

    submit_dialog(open_dialog(page, "Roll back"), "Roll back")
    expect(page.get_by_text("Signs of harm.")).to_have_count(0)


def test_a_pause_needs_only_the_keyboard(server, name, open_page):
    server.create(name)
    page = open_page(name)
    expect(get_heading(page, name)).to_be_visible()
    page.get_by_role("link", name="All experiments").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(get_heading(page, f"Pause {name}?")).to_be_visible()
    page.keyboard.press("Escape")
    expect(get_button(page, "Pause")).to_be_focused()
    assert not server.get(name)["paused"]

    page.keyboard.press("Enter")
    get_button(page.get_by_role("dialog"), "Pause").press("Enter")
    expect(get_button(page, "Resume")).to_be_focused()
    submit_dialog(open_dialog(page, "Resume"), "Resume")
    assert list_steps(server, name) == ["create", "pause", "resume"]


def test_an_experiment_is_created_and_its_arms_are_changed(server, name, open_page):
    page = open_page(allow_failed_requests=True)
    dialog = open_dialog(page, "New experiment")
    fill_fields(dialog, {"Name": name, "Arms": "a\na", "Metric": "revenue", "Reward window": 2})
    dialog.get_by_label("Kind").select_option("sum")
    dialog.get_by_text("More options").click()
    fill_fields(dialog, {"Personalise by": "device: phone, tv", "Holdout": 7})
    click_button(dialog, "Create")
    expect(dialog.get_by_label("Arms")).to_have_attribute("aria-invalid", "true")
    fill_fields(dialog, {"Arms": "a\n b/1 \n"})
    submit_dialog(dialog, "Create")
    expect(get_heading(page, "Waiting for traffic")).to_be_visible()
    expected = {"optimize": "revenue", "window_seconds": 172_800, "holdout_share": 0.07}
    assert server.get(name).items() >= (expected | {"personalize_by": ["device"]}).items()

    open_dialog(page, "Add an arm")
    fill_fields(dialog, {"Name": "a"})
    click_button(dialog, "Add")
    expect(dialog.get_by_role("alert")).to_have_text("An arm named a exists already.")
    fill_fields(dialog, {"Name": "c", "Payload": '{"price": 9}'})
    submit_dialog(dialog, "Add")
    expect(get_button(page, "Retire c")).to_be_visible()
    submit_dialog(open_dialog(page, "Retire b/1"), "Retire")
    arms = [(arm["name"], arm["active"], arm["payload"]) for arm in server.get(name)["arms"]]
    assert arms == [("a", True, None), ("b/1", False, None), ("c", True, {"price": 9})]
    expect(get_button(page, "Retire a")).to_have_count(0)
    submit_dialog(open_dialog(page, "Restore b/1"), "Restore")
    assert list_steps(server, name)[-1] == "restore_arm"
