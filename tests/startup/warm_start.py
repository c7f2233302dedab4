"""What every forked worker would import and build for itself, done once in their server."""

import functools

import pandas  # noqa: F401
import pyarrow.parquet  # noqa: F401
import torch._dynamo  # noqa: F401
import typer.main

import crgnn.cli.job

typer.main.get_command = functools.cache(typer.main.get_command)
# Typer builds the validator of each flag on its first use.
embed = typer.main.get_command(crgnn.cli.app).commands["embed"]
embed.make_context("embed", ["generated", "-o", "z.npy"])
