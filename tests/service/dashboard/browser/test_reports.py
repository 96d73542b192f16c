"""What the page says about a test, and about what explore has learned."""

import random
import re

import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser.actions import (
    LATENCY_METRICS,
    LONG_PLAN,
    assert_no_overflow_on_phone,
    enroll_units,
    fill_fields,
    get_card,
    get_heading,
    get_stat,
    open_dialog,
    review_plan,
    send_latencies,
    submit_dialog,
    trigger_poll,
)
from tests.support.confirm import compute_point
from tests.support.server import wait_until

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_round_from_the_freeze_form_to_the_round_picker(server, name, open_page, send_traffic):
    rates = {"baseline": 0.2, MARKUP: 0.7}
    timing = {"window_seconds": 3, "lateness_seconds": 0}
    segments = {"device": ["desktop", MARKUP]}
    server.create(name, list(rates), hypothesis=MARKUP, segments=segments, **timing)
    for _ in range(3):
        send_traffic(name, rates, 200)
    page = open_page(name)
    expect(get_stat(page, "Leader")).to_contain_text(MARKUP)
    assert_no_overflow_on_phone(page)

    dialog = open_dialog(page, "Freeze into a test")
    fill_fields(dialog, {"Present rate": 20, "Minimum duration": 0, "Effect to detect": 7})
    review_plan(page)
    expect(dialog).to_contain_text("Ends by about")
    submit_dialog(dialog, "Freeze")
    plan = {"mde": 0.07, "baseline": 0.2, "min_duration_seconds": 0, "winner": MARKUP}
    assert server.get(name)["plan"].items() >= plan.items()

    for index, device in enumerate(2 * segments["device"]):
        counts = dict.fromkeys(rates, 160)
        units = enroll_units(server, name, counts, f"{index}-", segments={"device": device})
        rewarded = [unit_id for unit_id, arm, rank in units if compute_point(rank) < rates[arm]]
        server.post_batch(f"{name}/reward", [{"unit_id": unit_id} for unit_id in rewarded])
    wait_until(lambda: server.get(f"{name}/report")["verdict"], 60)
    trigger_poll(page)
    expect(get_heading(page, f"Ship {MARKUP}")).to_be_visible()
    expect(get_heading(page, "Effect by device")).to_be_visible()
    effect = server.get(f"{name}/report")["comparisons"][0]["effect"]
    displayed = page.locator('td[data-title="Effect"] b').first.inner_text()
    assert float(displayed.removesuffix("pp")) == pytest.approx(100 * effect, abs=0.051)
    expect(get_card(page, "What shipping takes")).to_contain_text("the practical gain of 7 pp.")
    assert_no_overflow_on_phone(page)

    fill_fields(open_dialog(page, "Conclude"), {"Note": MARKUP})
    submit_dialog(dialog, "Conclude")
    conclusion = server.get(name)["history"][-1]["detail"]
    assert conclusion == {"arm": MARKUP, "note": MARKUP, "override": False}
    server.post(f"{name}/next-round", arms=["next"])
    trigger_poll(page)
    page.get_by_role("link", name="Round 1").click()
    expect(page).to_have_url(re.compile(rf"#/{name}\?round=1$"))
    expect(get_heading(page, f"Ship {MARKUP}")).to_be_visible()
    expect(page.locator("main img, main button")).to_have_count(0)
    page.get_by_role("link", name="Round 2").click()
    expect(get_heading(page, "Waiting for traffic")).to_be_visible()


def test_open_windows_show_running_means_that_can_be_told_apart(server, name, open_page):
    server.create(name, metrics=LATENCY_METRICS, plan=LONG_PLAN)
    units = enroll_units(server, name, {"a": 90, "b": 90})
    send_latencies(server, name, units, {"a": 149.6, "b": 150.3})
    clicks = [{"unit_id": unit_id, "metric": "click"} for unit_id, _, rank in units if rank < 9]
    server.post_batch(f"{name}/reward", clicks)
    page = open_page(name)
    card = get_card(page, "Running means")
    expect(card.locator('td[data-title="latency"]')).to_have_text(["149.6", "150.3"])
    expect(card.locator('td[data-title="click"]')).to_have_text(["10%", "10%"])
    expect(card).to_contain_text("waiting for the first units' rewards to be complete, 9 days")
    expect(page.locator("main")).not_to_contain_text("no data")


def test_an_invalid_test_withholds_its_criteria(server, name, open_page):
    server.create(name, metrics=LATENCY_METRICS, plan=LONG_PLAN)
    send_latencies(
        server, name, enroll_units(server, name, {"a": 400, "b": 90}), {"a": 50, "b": 50}
    )
    page = open_page(name)
    expect(page.get_by_text("Broken split.")).to_be_visible()
    server.post(f"{name}/conclude", arm="a")
    trigger_poll(page)
    expect(get_heading(page, "Invalid test")).to_be_visible()
    expect(get_card(page, "What shipping takes")).to_contain_text("The criteria are withheld")
    expect(page.locator(".badge.good")).to_have_count(0)


def test_a_breach_in_one_segment_is_named_in_the_summary(server, name, open_page):
    server.create(name, metrics=LATENCY_METRICS, plan=LONG_PLAN, segments={"device": ["pc", "tv"]})
    for device, unit_count, latency in (("pc", 900, 50), ("tv", 90, 150)):
        counts = {"a": unit_count, "b": unit_count}
        units = enroll_units(server, name, counts, device, segments={"device": device})
        send_latencies(server, name, units, {"a": 50, "b": latency})
    page = open_page(name)
    verdict = page.locator(".verdict")
    expect(verdict).to_contain_text("it breaches the guardrail on latency where device is tv.")
    expect(verdict).not_to_contain_text("no gain")
    expect(get_card(page, "Guardrails").locator(".badge").first).to_have_text("Breached")
    expect(page.get_by_text("Stopped for harm. Everyone gets a")).to_be_visible()


def test_an_explore_alarm_states_a_rate_in_percent(server, name, open_page):
    crash = {"name": "crash", "role": "guardrail", "goal": "lower", "limit": 0.05}
    server.create(name, metrics=[{"name": "click"}, crash], window_seconds=1)
    decisions = server.post_batch(f"{name}/choose", [{"unit_id": n} for n in range(400)])
    crashed = [each["decision_id"] for each in decisions if each["arm"] == "b"]
    server.post_batch(
        f"{name}/reward", [{"decision_id": key, "metric": "crash"} for key in crashed]
    )
    expect(open_page(name).locator(".notice.bad")).to_contain_text(
        "b has a mean crash of 100%, significantly beyond its limit of 5%. It gets no traffic"
    )


def test_the_effect_is_plotted_by_exposure(server, name, open_page):
    plan = {"mde": 0.2, "baseline": 0.3, "min_duration_seconds": 9}
    server.create(name, plan=plan, window_seconds=3, lateness_seconds=0)
    units = enroll_units(server, name, {"a": 300, "b": 300})

    def count_exposure_steps():
        rewards = [{"unit_id": unit[0]} for unit in units if unit[2] < {"a": 60, "b": 120}[unit[1]]]
        server.post_batch(f"{name}/reward", rewards)
        return sum(len(row["by_exposure"]) for row in server.get(f"{name}/report")["novelty"])

    count_exposure_steps()
    page = open_page(name)
    wait_until(lambda: count_exposure_steps() >= 2, 60)
    trigger_poll(page)
    chart = page.get_by_role("slider", name="Effect by seconds of exposure")
    chart.press("Home")
    expect(chart.locator(".readout")).to_contain_text("3 seconds after enrolling+100%")


def test_a_cost_is_shown_in_its_own_units_with_every_metric(server, name, open_page):
    metrics = [{"name": "cost", "kind": "sum", "goal": "lower"}, LATENCY_METRICS[1]]
    server.create(name, ["a", "b", "slow"], metrics=metrics, uniform_share=1)
    decisions = server.post_batch(f"{name}/choose", [{"unit_id": index} for index in range(600)])
    units = [(index, decision["arm"], index) for index, decision in enumerate(decisions)]
    costs = {"a": 30, "b": 12, "slow": 50}
    server.post_batch(
        f"{name}/reward",
        [
            {"unit_id": unit_id, "metric": "cost", "event_id": 1, "value": costs[arm]}
            for unit_id, arm, _ in units
        ],
    )
    send_latencies(server, name, units, {"a": 50, "b": 50, "slow": 900})
    page = open_page(name, allow_failed_requests=True)
    wait_until(lambda: server.get(name)["arms"][2]["suspended"], 60)
    trigger_poll(page)
    expect(page.get_by_text("Arm suspended. slow is")).to_be_visible()
    expect(get_stat(page, "Leader").locator("strong")).to_have_text("b")
    expect(get_stat(page, "Regret")).to_contain_text("extra cost")
    arms = get_card(page, "Arms")
    expect(arms.locator("td.name")).to_have_text(["b", "acontrol", "slowsuspended"])
    assert float(arms.locator('td[data-title="Mean"]').first.inner_text()) == pytest.approx(12, 0.2)
    means = get_card(page, "Metrics by arm").locator('td[data-title^="cost"]')
    expect(means).to_have_text(["12", "30", "50"])

    dialog = open_dialog(page, "Freeze into a test")
    fill_fields(dialog, {"Variance": 400, "Effect to detect": 2})
    review_plan(page)
    submit_dialog(dialog, "Freeze")
    assert server.get(name)["plan"].items() >= {"mde": 2, "variance": 400, "winner": "b"}.items()


def test_a_policy_is_shown_frozen_and_concluded(server, name, open_page, send_traffic):
    definition = {"segments": {"device": ["pc", "tv"]}, "personalize_by": ["device"]}
    server.create(name, uniform_share=1, holdout_share=0.2, **definition)
    send_traffic(name, {"a": 0.6, "b": 0.1}, 800, segments={"device": "pc"})
    send_traffic(name, {"a": 0.1, "b": 0.6}, 800, segments={"device": "tv"})
    page = open_page(name)
    expect(get_stat(page, "Leader")).to_contain_text("chance of beating control")
    expect(get_card(page, "Which segments matter")).to_contain_text(re.compile(r"device[\d.]+\spp"))
    for cell in ("device: pca", "device: tvb"):
        expect(get_card(page, "Who wins where")).to_contain_text(cell)
    holdout = server.get(f"{name}/holdout")["comparisons"][0]
    served = get_card(page, "Gain to date").locator('td[data-title="Served"]').inner_text()
    assert float(served.removesuffix("%")) == pytest.approx(100 * holdout["mean"], abs=0.051)
    expect(page.get_by_role("slider", name="Gain by week")).to_be_visible()
    assert_no_overflow_on_phone(page)

    dialog = open_dialog(page, "Freeze into a test")
    fill_fields(dialog, {"Present rate": 30, "Effect to detect": 5})
    review_plan(page)
    submit_dialog(dialog, "Freeze")
    expect(get_card(page, "The frozen policy")).to_contain_text("device: tvb")
    open_dialog(page, "Conclude").get_by_label("Arm for everyone").select_option("policy")
    submit_dialog(dialog, "Conclude")
    expect(page.get_by_text("Everyone outside the holdout gets the frozen policy.")).to_be_visible()


def test_a_slate_shows_its_best_list_and_position_bias(server, name, open_page):
    rates, rng = {"a": 0.05, "b": 0.05, "c": 0.4, "d": 0.9}, random.Random(0)
    server.create(name, list(rates), slate_size=2, uniform_share=1)
    decisions = server.post_batch(f"{name}/choose", [{"unit_id": index} for index in range(1000)])
    rewards = [
        {"decision_id": item["decision_id"]}
        for decision in decisions
        for item in decision["slate"]
        if rng.random() < rates[item["arm"]] * 0.5 ** item["position"]
    ]
    server.post_batch(f"{name}/reward", rewards)
    page = open_page(name)
    expect(get_card(page, "The best slate so far").get_by_role("listitem")).to_have_text(["d", "c"])
    bias = server.get(name)["position_bias"][1]
    displayed = get_card(page, "Position bias").locator(".muted").last.inner_text()
    assert float(displayed.removesuffix("%")) == pytest.approx(100 * bias, abs=1)
    expect(open_dialog(page, "Pause")).to_contain_text("gets the control slate (a, b)")
