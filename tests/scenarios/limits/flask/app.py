"""An origin that reads its parameters from every place that Flask offers."""

from collections import Counter

from flask import Flask, request
from flask.typing import ResponseReturnValue

app = Flask(__name__)
call_counts: Counter[str] = Counter()


def get_parameter(name: str) -> str:
    document = request.get_json(force=True, silent=True)
    in_json = document.get(name, "") if isinstance(document, dict) else ""
    return str(request.values.get(name, in_json))


@app.post("/login")
def log_in() -> ResponseReturnValue:
    username = get_parameter("username")
    call_counts[username] += 1
    return {"username": username}, 200 if get_parameter("password") == "secret" else 401


@app.post("/v1/chat/completions")
def complete_chat() -> ResponseReturnValue:
    return {"usage": {"total_tokens": int(get_parameter("max_tokens") or get_parameter("max_completion_tokens"))}}


@app.get("/report")
def get_report() -> ResponseReturnValue:
    call_counts["report"] += 1
    return "report"


@app.get("/call_counts")
def get_call_counts() -> ResponseReturnValue:
    return dict(call_counts)
