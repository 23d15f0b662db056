"""Steers schemathesis toward things that exist, and keeps it from spoiling its own run."""

from __future__ import annotations

import itertools
import json
import os

import schemathesis

# The only place that the server may be told to call.
RECEIVER = os.environ["RECEIVER_URL"]
# By parameter or field. Made-up names would get little but 404.
REAL = {name: itertools.cycle(values) for name, values in json.loads(os.environ["REAL_VALUES"]).items()}
# The tokens that the run itself needs.
SPARED_TOKENS = os.environ["SPARED_TOKENS"].split()
CALLS = itertools.count()


def aimed_at_receiver(body: object) -> object:
    """Also where no URL is given, since PagerDuty's has a default. The server reads a list as the fields in order."""
    if not isinstance(body, dict):
        return [] if isinstance(body, list) else body
    peers = body.get("peers")
    return body | {"url": RECEIVER} | ({"peers": [RECEIVER] * len(peers)} if isinstance(peers, list) else {})


def before_call(context: object, case: schemathesis.Case, kwargs: object) -> None:
    if case.path.startswith(("/api/v1/channels", "/api/v1/heartbeat")):
        case.body = aimed_at_receiver(case.body)
    if next(CALLS) % 3:
        for part in (case.path_parameters, case.query, case.body):
            if isinstance(part, dict):
                part.update({name: next(REAL[name]) for name in part.keys() & REAL.keys()})
    if case.path.startswith("/api/v1/tokens/") and str(case.path_parameters.get("id")) in SPARED_TOKENS:
        case.path_parameters["id"] = 0


schemathesis.hook(before_call)
