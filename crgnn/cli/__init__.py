"""The crgnn command. Importing this package must not import torch, so that --help is quick."""

import logging
import signal
import sys
import warnings
from typing import Annotated

import typer

import crgnn
from crgnn.cli.classify import classify, regress
from crgnn.cli.cluster import cluster
from crgnn.cli.doctor import doctor
from crgnn.cli.embed import embed
from crgnn.cli.flags import with_input_flags, with_job_flags
from crgnn.cli.links import links
from crgnn.cli.prepare import prepare
from crgnn.cli.reproduce import reproduce
from crgnn.cli.schema import schema
from crgnn.cli.shortage import needing_memory
from crgnn.cli.similar import similar
from crgnn.cli.streams import outliving_readers
from crgnn.tables.databases.urls import passwords_apart
from crgnn.wording import spelling_options

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for _command in (embed, classify, regress, cluster, links):
    app.command()(with_job_flags(_command))
app.command()(with_input_flags(prepare))
app.command()(with_input_flags(schema))
app.command()(similar)
app.command()(reproduce)
app.command()(doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"crgnn {crgnn.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn a graph with no labels into node embeddings."""


def _fail(message: str, status: int = 1) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status


def main() -> None:
    """Runs a command. A user's mistake ends in a message that names it, not in a traceback."""
    with outliving_readers() as check_printed, spelling_options(as_flags=True):
        log = logging.getLogger("crgnn")
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
        warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
        # So that half-written files are removed.
        on_sigterm = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            words = sys.argv[1:] or ["--help"]
            with passwords_apart(words) as words, needing_memory(f"running crgnn {words[0]}"):
                status = app(words, prog_name="crgnn", standalone_mode=False)
            check_printed()
        except typer.TyperException as error:  # A wrong flag: one line, in place of Typer's panel.
            status = _fail(error.format_message(), error.exit_code)
        except OSError as error:
            status = _fail(str(error).removeprefix(f"[Errno {error.errno}] "))
        except (ValueError, FloatingPointError, MemoryError) as error:
            status = _fail(str(error))
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
    sys.exit(status)
