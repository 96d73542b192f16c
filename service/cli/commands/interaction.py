"""`pullarm interaction`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from bandit.errors import InvalidInput
from service.cli.parsing import number_forms as forms
from service.cli.parsing.table_options import Sheets
from service.cli.remote import LOCAL_URL, ApiClient, Key, Url
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.rendering.output import console, print_table, sanitize_text
from service.cli.rendering.report_text import format_figure
from service.cli.signals import exit_on_signals

if TYPE_CHECKING:
    from bandit.analysis.files.interaction import Interaction

app = typer.Typer()

_FILE_SUFFIXES = (".csv", ".tsv", ".gz", ".zip", ".parquet", ".pq", ".jsonl", ".ndjson", ".xlsx")


@app.command(rich_help_panel="Results")
def interaction(
    a: Annotated[str, Argument(help="An experiment, or its .csv or .parquet export.")],
    b: Annotated[str, Argument(help="The other.")],
    metric: Annotated[
        str | None, Option(help="A metric of A.", show_default="its primary, or a file's first")
    ] = None,
    control_a: Annotated[str | None, Option(help="A's control, if A is a file.")] = None,
    control_b: Annotated[str | None, Option(help="B's control, if B is a file.")] = None,
    significance: Annotated[
        float, Option(parser=forms.parse_significance, help="Shared among all pairs of arms.")
    ] = 0.05,
    sheet: Sheets = None,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Test whether the effect of A depends on a unit's arm in B."""
    from bandit.analysis.files.interaction import Export, analyze_interaction

    if a == b:
        raise InvalidInput("name two different experiments")
    remote, exports = ApiClient(url, key), list[Export]()
    with exit_on_signals(), TemporaryDirectory(prefix="pullarm-") as directory:
        for name, control in ((a, control_a), (b, control_b)):
            if "/" in name or name.lower().endswith(_FILE_SUFFIXES):
                exports.append(Export(name, Path(name), control, sheet or ()))
                continue
            state, path = remote.get_json(name), Path(directory, f"{len(exports)}.parquet")
            if name == a and metric is None:
                metric = next(m["name"] for m in state["metrics"] if m["role"] == "primary")
            with path.open("wb") as file:
                file.writelines(remote.stream_response("GET", name, "export", format="parquet"))
            exports.append(Export(name, path, control or state["control"]))
        result = analyze_interaction(exports[0], exports[1], metric, significance)
    (print_json if as_json else _print_tables)(result)


def _print_tables(result: Interaction) -> None:
    from bandit.analysis.formatting import format_interval, format_p_value

    effect = f"the effect of {result.experiment} on {result.metric}"
    finding = {
        True: f"They interact: {effect} depends on the arm in {result.other}.",
        False: f"No interaction was found: {effect} may be the same in each arm of {result.other}.",
        None: f"There is too little data to tell whether {effect} depends on {result.other}.",
    }
    console.print(sanitize_text(finding[result.interacts]), style="bold")
    console.print(f"They share {result.shared_units:,} units.\n")
    names = [result.experiment, result.other]
    cells = ((c.arm, c.other_arm, f"{c.units:,}", format_figure(c.mean)) for c in result.cells)
    print_table([*names, "units", result.metric], cells, text_column_count=2)
    console.print()
    level = f"{100 * (1 - result.significance):.10g}% interval"
    print_table(
        [*names, "interaction", level, "adjusted"],
        (
            (
                c.arm,
                c.other_arm,
                format_figure(c.interaction, "+"),
                format_interval(c.ci),
                format_p_value(c.p_adjusted),
            )
            for c in result.contrasts
        ),
        text_column_count=2,
    )
    meaning = (
        f"An interaction is an arm's effect over {result.control} beside that arm of "
        f"{result.other}, minus its effect beside {result.other_control}."
    )
    for sentence in dict.fromkeys([meaning, *(c.reason for c in result.contrasts if c.reason)]):
        console.print(sanitize_text(sentence))
