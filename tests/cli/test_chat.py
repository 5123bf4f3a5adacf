"""`agentrt chat` and `start` in a real terminal, as a screen shows them."""

import json
import os
import pty
import select
import signal
import subprocess
import termios
from pathlib import Path

import pyte
import pytest
from PIL import Image

from agentrt import list_runs
from agentrt.testing import use
from tests.support import shop
from tests.support.machines import SHOP
from tests.support.processes import AGENTRT, until


class Terminal:
    def __init__(self, *arguments):
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (60, 100))
        self._screen = pyte.Screen(100, 60)
        self._screen.write_process_input = self.type  # it answers where its cursor is
        self._stream = pyte.ByteStream(self._screen)
        self.process = subprocess.Popen(
            [*AGENTRT, *map(str, arguments)],
            preexec_fn=lambda: (os.login_tty(slave), signal.signal(signal.SIGINT, signal.SIG_DFL)),
            pass_fds=[slave],
            env=os.environ | {"TERM": "xterm-256color"},
        )
        self._slave = slave

    @property
    def text(self):
        while select.select([self._master], [], [], 0)[0]:
            self._stream.feed(os.read(self._master, 65536))
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    def type(self, keys):
        os.write(self._master, keys.encode())

    def say(self, line, prompt="\n>"):
        before = until(lambda: (text := self.text).endswith(prompt) and text)
        self.type(f"{line}\r")
        until(lambda: self.text != before)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)


@pytest.fixture
def terminal(provider):
    def script(request):
        if (last := request.messages[-1]).text == "refund":
            return use("refund", order="7")
        said = [m.text for m in request.messages if m.role == "user" and len(m.text) < 20]
        return f"**Heard** {' '.join(said)} {last.results and last.results[0].text} \x1b[2J over"

    provider.script, opened = script, []
    yield lambda *arguments: opened.append(Terminal(*arguments)) or opened[-1]
    for one in opened:
        one.close()


def test_a_chat_with_an_approval_a_stop_and_a_kill(provider, terminal):
    chat = terminal("chat", "--agent", f"{SHOP}:clerk", "--base-url", provider.url)
    chat.say("one")
    chat.say("refund")
    chat.say("e", "[l]ater:")
    chat.say("order", "Which of order:")
    chat.say("8", "Its new value:")
    until(lambda: chat.text.count("over") == 2)
    assert (shop.ledger(), "**" in chat.text, "\\x1b[2J" in chat.text) == (
        ["refund 8"],
        False,
        True,
    )
    provider.fault = lambda request: "silent"  # so that each reply stops half way
    chat.say("two")
    until(lambda: "Heard" in chat.text.partition("> two")[2])
    chat.type("\x03")
    until(lambda: "Stopped." in chat.text)
    chat.say("three")
    until(lambda: "Heard" in chat.text.partition("> three")[2])
    chat.process.kill()
    provider.fault = lambda request: None
    again = terminal("chat", "--thread", "last")
    until(lambda: "two three" in again.text and again.text.endswith("\n>"))
    again.type("\x04")
    assert again.process.wait(60) == 0
    assert [run.status for run in list_runs()] == ["done", "cancelled", "done", "done"]
    assert provider.refusals == []


def test_start_shows_a_reply_while_it_is_written(provider, terminal):
    provider.fault = lambda request: "silent"
    start = terminal("start", "one two", "--agent", f"{SHOP}:clerk", "--base-url", provider.url)
    until(lambda: "**Heard** one" in start.text)
    assert list_runs()[0].status == "running"


def test_without_a_terminal_each_line_is_a_message(provider):
    provider.script = lambda request: str(len(request.messages))
    command = [*AGENTRT, "chat", "--base-url", provider.url]
    plain, as_json = (
        subprocess.run(command + more, input="a\n\nb\n", capture_output=True, text=True, check=True)
        for more in ([], ["--json"])
    )
    assert plain.stdout == "1\n3\n"
    assert [json.loads(line)["output"] for line in as_json.stdout.splitlines()] == ["1", "3"]


NOISY = """
from agentrt import Agent, tool
from agentrt.testing import ScriptedModel, use

noise = tool(lambda: print("noise"), name="noise", idempotent=True)
script = lambda request: "Yes." if request.messages[-1].results else use("noise")
agent = Agent([noise], name="noisy", model=ScriptedModel(script))
"""


def test_what_a_tool_prints_is_not_in_the_json_and_a_file_is_where_it_was_typed(tmp_path):
    def as_json(*words, said="", cwd="."):
        command = [*AGENTRT, *words, "--json", "--runs-dir", str(tmp_path / "runs")]
        done = subprocess.run(command, input=said, cwd=cwd, capture_output=True, text=True)
        return json.loads(done.stdout)

    Path("noisy.py").write_text(NOISY)
    Path("cases.jsonl").write_text('{"question": "Well?", "expect": "yes"}')
    assert as_json("eval", "cases.jsonl", "--agent", "noisy.py:agent")["accuracy"] == 1
    assert as_json("chat", "--agent", "noisy.py:agent", said="One.\n")["output"] == "Yes."
    Path("elsewhere").mkdir()
    Image.new("RGB", (8, 8)).save("elsewhere/a.png")
    second = as_json("chat", "--thread", "last", said="/file a.png\nTwo.\n", cwd="elsewhere")
    assert second["output"] == "Yes."
