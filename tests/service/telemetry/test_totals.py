from random import Random

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from service.telemetry.totals import Family, Totals

COUNTER = Family("seen_total", "Events.", ("experiment", "phase"))
HISTOGRAM = Family("took_seconds", "Time.", ("experiment",), (0.00025, 2, 10, 604_800))


def parse_families(text):
    return {
        (family.name, family.type, family.documentation): sorted(
            (sample.name, sorted(sample.labels.items()), sample.value) for sample in family.samples
        )
        for family in text_string_to_metric_families(text)
        if not family.name.endswith("_created")
    }


def test_totals_equal_those_of_prometheus_client():
    rng, totals, registry = Random(1), Totals(), CollectorRegistry()
    counter = Counter("seen", "Events.", COUNTER.label_names, registry=registry)
    histogram = Histogram(
        "took_seconds", "Time.", ["experiment"], buckets=HISTOGRAM.bounds, registry=registry
    )
    for label in rng.choices(["", 'a"b', "c\\n", "é\u2028😀", "{x},y=1"], k=200):
        values = rng.choices([0, 1, 2, 50, 10**6], k=rng.randrange(9))
        totals.add_increments(
            {
                COUNTER: {(label, "explore"): [len(values)]},
                HISTOGRAM: {(label,): HISTOGRAM.count_observations(values)},
            }
        )
        totals.render_text(None)
        counter.labels(label, "explore").inc(len(values))
        for value in values:
            histogram.labels(label).observe(value)

    actual = parse_families(totals.render_text(None))
    assert len(actual) == 2
    assert actual == parse_families(generate_latest(registry).decode())


def test_an_absent_experiment_keeps_its_series_only_while_they_change():
    totals = Totals()
    for count in (1, 2):
        totals.add_increments({COUNTER: {("lost", "explore"): [1]}})
        assert f"}} {count}.0" in totals.render_text(set())
    assert "lost" in totals.render_text(None)
    assert "lost" not in totals.render_text(set())
