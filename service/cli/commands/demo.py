"""`pullarm demo`."""

import signal
import sys
import time
from collections import deque
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from bandit.errors import Conflict, InvalidInput, NotFound, Unavailable
from service.cli.parsing.number_forms import parse_count, parse_integer
from service.cli.remote import ApiClient, Key
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.signals import exit_on_signals

if TYPE_CHECKING:
    from service.cli.demo.runner import DemoRunner, DemoSnapshot

app = typer.Typer()

_RATE = 2_000
_FOREVER_RATE = 200  # rounds of a few minutes suit graphs, and spare the event log
_RETRY_SECONDS = 2


@app.command(rich_help_panel="Run")
def demo(
    seed: Annotated[
        int, Option(parser=parse_integer, help="Fixes the shoppers' draws, but not the server's.")
    ] = 0,
    port: Annotated[
        int, Option(parser=parse_integer, help="For the scratch server. 0 takes any free port.")
    ] = 0,
    stay: Annotated[
        bool, Option("--stay", help="Keep the scratch server up afterwards, until Ctrl-C.")
    ] = False,
    personalized: Annotated[
        bool, Option("--personalized", help="Learn and test a recommender for each device.")
    ] = False,
    forever: Annotated[bool, Option("--forever", help="Play round after round.")] = False,
    rate: Annotated[
        int | None,
        Option(
            parser=parse_count,
            min=1,
            help="Shoppers a second.",
            show_default=f"{_RATE}, or {_FOREVER_RATE} with --forever",
        ),
    ] = None,
    # PULLARM_URL is not read: it may name a server that must get no synthetic traffic.
    url: Annotated[
        str | None, Option(help="Use this server, not a scratch one.", rich_help_panel="Server")
    ] = None,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Watch synthetic shoppers take a real server from explore to a verdict."""
    from service.cli.demo.display import display_round
    from service.cli.demo.runner import DemoRunner
    from service.cli.demo.scratch_server import run_scratch_server
    from service.cli.demo.shop import DEFINITION, PERSONALIZED_DEFINITION

    if url is not None and (port or stay):
        raise InvalidInput(
            "--port and --stay are for the scratch server: leave them out with --url"
        )
    if forever and as_json:
        raise InvalidInput("--json prints one document at the end, and --forever has no end")
    definition = PERSONALIZED_DEFINITION if personalized else DEFINITION
    name = definition["name"]
    status_stream = sys.stderr if as_json else sys.stdout
    server = run_scratch_server(port) if url is None else nullcontext(ApiClient(url, key))
    with exit_on_signals(), server as client:
        runner = DemoRunner(client, definition, seed, rate or (_FOREVER_RATE if forever else _RATE))
        dashboard = f"{client.url}/#/{name}"
        client.get_json(limit=1)  # so that a wrong address or key is all that gets printed
        print(f"Dashboard: {dashboard}\n", file=status_stream, flush=True)
        if forever:
            _run_forever(runner)
        elif as_json:
            _print_document(deque(runner.run_round(), maxlen=1)[0], dashboard)
        else:
            display_round(runner.run_round())
        if stay:
            with suppress(KeyboardInterrupt):
                sys.stdout.flush()
                print(
                    f"The full report: pullarm report {name} --url {client.url}", file=status_stream
                )
                print(f"Staying up at {dashboard} until Ctrl-C.", file=status_stream, flush=True)
                signal.pause()


def _run_forever(runner: DemoRunner) -> None:
    """Repeat rounds, retrying after a server restart or a concurrent lifecycle step."""
    from service.cli.demo.display import display_round

    while True:
        try:
            display_round(runner.run_round())
        except (Unavailable, Conflict, NotFound) as error:
            if error.code == "experiment_exists":
                raise
            print(f"pullarm: {error}; trying again", file=sys.stderr)
        time.sleep(_RETRY_SECONDS)


def _print_document(last: DemoSnapshot, dashboard: str) -> None:
    from service.cli.demo.shop import compute_true_regret

    regret = even_split_regret = None  # the state does not count an arm's trials by device
    if not last.state["personalize_by"]:
        regret, even_split_regret = compute_true_regret(last.state["arms"], last.rates)
    print_json(
        {
            "verdict": last.state["verdict"],
            "concluded_arm": last.state["concluded_arm"],
            "true_rates": last.rates,
            "regret": regret,
            "even_split_regret": even_split_regret,
            "dashboard": dashboard,
            "state": last.state,
            "report": last.report,
        }
    )
