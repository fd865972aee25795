"""Sends the outbox's tags to Weir's purge API, each at least once."""

import argparse
import json
import logging
import sqlite3
import sys
import time
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

IDLE_SECONDS = 0.2
RETRY_SECONDS = 1.0
TIMEOUT_SECONDS = 30.0
WORTH_A_RETRY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)

log = logging.getLogger("relay")


def purge(url: str, token: str, tags: set[str]) -> bool:
    """Return whether Weir confirmed the purge. Exit if trying again cannot help."""
    request = Request(url, json.dumps({"tags": sorted(tags)}).encode(), method="POST")
    request.add_header("Content-Type", "application/json")
    request.add_unredirected_header("Weir-Token", token)
    try:
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            answer = json.load(response)
    except HTTPError as error:
        if error.code < HTTPStatus.INTERNAL_SERVER_ERROR and error.code not in WORTH_A_RETRY:
            sys.exit(f"the purge was refused: {error}: {error.read(1000)!r}")
        log.warning("the purge failed: %s", error)
        return False
    except (OSError, HTTPException, ValueError) as error:
        log.warning("the purge failed: %s", error)
        return False
    # On a gateway without the admin API, the 200 would be the origin's.
    if not isinstance(answer, dict) or "purged" not in answer:
        sys.exit(f"{url} is not Weir's purge API")
    return True


def relay(connection: sqlite3.Connection, url: str, token: str, batch: int) -> None:
    while True:
        rows = connection.execute("SELECT id, tag FROM outbox ORDER BY id LIMIT ?", [batch]).fetchall()
        if not rows:
            time.sleep(IDLE_SECONDS)
        elif purge(url, token, {tag for _, tag in rows}):
            # A crash before this commit only repeats the purge, which is harmless.
            with connection:
                connection.executemany("DELETE FROM outbox WHERE id = ?", [row[:1] for row in rows])
        else:
            time.sleep(RETRY_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8080/.weir/purge")
    parser.add_argument("--token-file", type=Path, required=True)
    parser.add_argument("--batch", type=int, default=200, help="rows for each purge")
    options = parser.parse_args()
    if options.batch < 1:
        parser.error("--batch must be at least 1")
    logging.basicConfig(format="%(asctime)s %(message)s")
    database = f"{options.database.resolve().as_uri()}?mode=rw"
    token = options.token_file.read_text().strip()
    relay(sqlite3.connect(database, uri=True, timeout=TIMEOUT_SECONDS), options.url, token, options.batch)


if __name__ == "__main__":
    main()
