"""Locators and user actions that the browser tests share."""

from playwright.sync_api import expect

from tests.support.confirm import build_interleaved_units

PHONE_VIEWPORT = {"width": 360, "height": 740}
LONG_PLAN = {"mde": 0.01, "baseline": 0.1}
LATENCY_METRICS = [
    {"name": "click"},
    {"name": "latency", "kind": "mean", "role": "guardrail", "goal": "lower", "margin": 20},
]


def get_button(parent, label):
    return parent.get_by_role("button", name=label, exact=True)


def click_button(parent, label):
    get_button(parent, label).click()


def get_heading(page, text):
    return page.get_by_role("heading", name=text, exact=True)


def get_card(page, title):
    return page.locator(".card").filter(has=get_heading(page, title))


def get_stat(page, label):
    return page.locator(".stat").filter(has=page.locator(f"dt:text-is('{label}')"))


def open_dialog(page, label):
    click_button(page, label)
    return page.get_by_role("dialog")


def submit_dialog(dialog, label):
    click_button(dialog, label)
    expect(dialog).to_have_count(0)


def fill_fields(parent, values_by_label):
    for label, value in values_by_label.items():
        parent.get_by_label(label).fill(str(value))


def review_plan(page):
    """Go from the freeze form to its review, and skip the delay before Freeze is enabled."""
    click_button(page, "Review the plan")
    expect(get_heading(page, "Freeze this plan?")).to_be_visible()
    page.clock.fast_forward(1_000)


def trigger_poll(page):
    """Poll now, as when the tab becomes visible."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def assert_no_overflow_on_phone(page):
    desktop_viewport = page.viewport_size
    page.set_viewport_size(PHONE_VIEWPORT)
    overflows = "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"
    assert set(page.locator("html, .card").evaluate_all(overflows)) == {0}
    page.set_viewport_size(desktop_viewport)


def enroll_units(server, name, unit_counts, prefix="u", **attributes):
    """Enrol exactly `unit_counts` by arm in the test `name`. Return (unit_id, arm, rank) tuples."""
    units = build_interleaved_units(server.get(name)["plan"], unit_counts, prefix)
    server.post_batch(f"{name}/choose", [{"unit_id": unit[0], **attributes} for unit in units])
    return units


def send_latencies(server, name, units, means):
    """Send one latency for each of `units`, within 1 of its arm's value in `means`."""
    rewards = [
        {"unit_id": unit_id, "metric": "latency", "event_id": 1, "value": means[arm] + rank % 3 - 1}
        for unit_id, arm, rank in units
    ]
    server.post_batch(f"{name}/reward", rewards)
