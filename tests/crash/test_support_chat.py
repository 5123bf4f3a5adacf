"""The manual's support chat, with 30 users, while its server is killed again and again."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx2

from agentrt import list_runs
from agentrt.testing import use
from tests.support.processes import kill, until
from tests.support.servers import free_port

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
USERS, SAID = [f"u{n}" for n in range(30)], ("Hello.", "Refund me.", "Thanks.")


def script(request):
    user, last = request.system.split()[2], request.messages[-1]
    if last.text == "Refund me.":
        return use("refund", order=user, amount=45 + int(user[1:]))
    heard = [message.text for message in request.messages if message.role == "user"]
    return f"{user} said: {' '.join(filter(None, heard))} {last.results and last.results[0].text}"


def converse(url, user, heard, over):
    """A client that only ever adds text, or drops it when it is told to."""
    with httpx2.Client(base_url=url, timeout=60, trust_env=False) as http:
        for number, text in enumerate(SAID):
            drafts, cursor, status, path = {}, "", "", f"/{user}/{number}"
            while status != "done" and not over.is_set():
                time.sleep(0.2 * bool(cursor or status))
                status = "lost"
                with suppress(httpx2.TransportError):
                    http.put(f"/chats{path}", json={"text": text}).raise_for_status()
                    with http.stream(
                        "GET", f"/chats{path}", headers={"Last-Event-ID": cursor}
                    ) as sse:
                        for line in (line for line in sse.iter_lines() if line.startswith("data")):
                            event = json.loads(line[6:])
                            cursor, call = event["cursor"], event["call"]
                            heard.append(event["type"])
                            if event["type"] == "text":
                                drafts[call] = drafts.get(call, "") + event["text"]
                            elif event["type"] == "retract":
                                drafts.pop(call, None)
                            elif event["type"] == "end":
                                status = event["status"]
                    assert status in ("done", "waiting", "lost"), event
                    if status == "waiting":
                        http.post(f"/staff{path}/approve", json={"amount": 50})
            yield "".join(drafts.values())


def test_every_message_is_answered_once_and_every_refund_is_made_once(provider):
    provider.script, provider.pace, port, heard = script, 0.04, free_port(), []
    command = [sys.executable, "-m", "uvicorn", "support_chat:app", "--log-level", "warning"]
    command += ["--app-dir", EXAMPLES, "--port", str(port)]
    environment = os.environ | {"AGENTRT_BASE_URL": provider.url}
    server, over = subprocess.Popen(command, env=environment), threading.Event()
    with ThreadPoolExecutor(len(USERS)) as pool:
        url = f"http://127.0.0.1:{port}"
        chats = [pool.submit(list, converse(url, user, heard, over)) for user in USERS]
        try:
            for texts in (
                10,
                35,
                60,
                85,
            ):  # of at least 90, if no reply is caught while it is written
                until(lambda texts=texts: heard.count("text") > texts, 180)
                kill(server)
                server = subprocess.Popen(command, env=environment)
            replies = [chat.result(240) for chat in chats]
        finally:
            over.set()
            kill(server)
    amounts = {user: min(45 + int(user[1:]), 50) for user in USERS}
    for user, (hello, refunded, thanks) in zip(USERS, replies, strict=True):
        assert hello == f"{user} said: Hello. ()"
        assert refunded.startswith(f"{user} said: Hello. Refund me. ")
        assert (refunded.count("said"), refunded[-12:]) == (1, f"Refunded {amounts[user]}.")
        assert thanks == f"{user} said: Hello. Refund me. Thanks. ()"
    with closing(sqlite3.connect("bank.db")) as bank:
        assert sorted(bank.execute("SELECT name, amount FROM refund")) == sorted(amounts.items())
    assert [run.status for run in list_runs(999)] == ["done"] * 90
    assert ("retract" in heard, provider.refusals) == (True, [])
