"""The holdout's report on a terminal."""

from service.cli.remote import Document
from service.cli.rendering.output import console, print_table, sanitize_text
from service.cli.rendering.report_text import format_figure

_HEADERS = ("holdout", "served", "gain", "95% always-valid interval", "relative")


def print_holdout(report: Document) -> None:
    """Print `report`: every metric to date, then the primary metric by week."""
    console.print(sanitize_text(report["summary"]), style="bold")
    units, arms = report["units"], ", ".join(report["holdout_arms"])
    sizes = f"{units['holdout']:,} units keep {arms}, and {units['served']:,} others are measured."
    console.print(sanitize_text(sizes), end="\n\n")
    rows = [(each["metric"], *_format_comparison(each)) for each in report["comparisons"]]
    print_table(("to date", *_HEADERS), rows)
    if report["weeks"]:
        console.print()
        rows = [
            (week["started_at"][:10], *_format_comparison(week["comparisons"][0]))
            for week in report["weeks"]
        ]
        print_table((f"{report['comparisons'][0]['metric']} by week", *_HEADERS), rows)


def _format_comparison(comparison: Document) -> tuple[str | None, ...]:
    interval, relative = comparison["ci"], comparison["relative_effect"]
    return (
        format_figure(comparison["mean_control"]),
        format_figure(comparison["mean"]),
        format_figure(comparison["effect"], "+"),
        interval and " to ".join(str(format_figure(bound, "+")) for bound in interval),
        None if relative is None else f"{relative:+.1%}",
    )
