"""A web service for the folder that `crgnn links --save-recommender` wrote.

RECOMMENDER=shop-lists gunicorn --preload --workers 2 --bind 127.0.0.1:8000 examples.serve:app
"""

import os
from typing import Any

from flask import Flask, request

from crgnn.tasks import Recommender

MOST = 100

app = Flask(__name__)
recommender = Recommender.load(os.environ["RECOMMENDER"])


@app.get("/suggest")
def suggest() -> dict[str, list[Any]]:
    """?id=c000 for a known customer, and ?item=tent&item=stove for a new one."""
    k, exclude = min(int(request.args.get("k", 10)), MOST), request.args.getlist("exclude")
    if "id" in request.args:
        return recommender.suggest(request.args["id"], k, exclude=exclude).to_columns()
    return recommender.suggest_for(request.args.getlist("item"), k, exclude=exclude).to_columns()


@app.errorhandler(ValueError)
def refuse(error: ValueError) -> tuple[dict[str, str], int]:
    return {"error": str(error)}, 400
