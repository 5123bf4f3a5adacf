import io
import json
import random
from pathlib import Path

import pytest
from PIL import Image

from agentrt import Agent, AgentrtError, File, assistant, import_run, research, tool
from agentrt.database import close_all
from agentrt.testing import ScriptedModel, use
from tests.support import dialects, rules, shop
from tests.support.machines import one_phase
from tests.support.processes import cli


def picture(size=(300, 200), kind="PNG", seed=0, **options):
    noise = Image.frombytes("RGB", size, random.Random(seed).randbytes(size[0] * size[1] * 3))
    noise.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def pdf(pages=2, size=(100, 100)):
    more = [Image.new("RGB", (9, 9))] * (pages - 1)
    return picture(size, "PDF", save_all=True, append_images=more, quality=95)


@tool(idempotent=True)
def screenshot(turn: int) -> File:
    return File(picture(seed=turn), name="screen.png")


@pytest.mark.parametrize(
    ("model", "dialect"),
    [
        ("claude-sonnet-5-6", None),
        ("openai:local", dialects.Chat()),
        ("openai:local", dialects.OpenAI()),
    ],
    ids=["claude", "chat", "responses"],
)
def test_files_reach_each_provider_from_a_message_and_from_a_tool(provider, model, dialect):
    provider.script, provider.dialect = [use(screenshot, turn=1), "Seen."], dialect
    Path("photo.png").write_bytes(picture(kind="JPEG"))  # wrongly named
    files = ["photo.png", File(pdf(), "application/pdf")]
    run = Agent([screenshot]).run("Look.", files=files, model=model, **provider.options)
    sent = json.dumps(provider.bodies[-1])
    assert (run.output, run.replay()) == ("Seen.", None)
    assert [sent.count(kind) for kind in ("image/jpeg", "application/pdf", "image/png")] == [
        1,
        1,
        1,
    ]


def test_a_pdf_is_stored_once_reserved_by_its_pages_exported_and_shown(provider):
    provider.script = lambda request: "Read."
    Path("big.pdf").write_bytes(data := pdf(3, (1300, 1300)))
    options = [
        "--agent",
        "assistant",
        "--base-url",
        provider.url,
        "--budget",
        "0.3",
        "--thread",
        "t",
    ]
    cli("start", "Read it.", "--file", "big.pdf", "--id", "r", *options)
    cli("start", "And again.", "--thread", "last")
    assert len(data) > 1_900_000
    assert Path("runs/agentrt.db").stat().st_size < 1.7 * len(data)
    assert (len(list(rules.sources(provider.bodies[-1]))), provider.counts) == (1, 0)
    for flags in ((), ("--step", 1), ("--call", "1.2")):
        shown = cli("inspect", "r", *flags).stdout
        assert ("[PDF big.pdf, " in shown, len(shown) < 40_000) == (True, True)
    cli("export", "r", "-o", "r.json")
    assert import_run("r.json", id="copy").state(0)["files"][0]["base64"] == File(data).base64


def test_a_screenshot_in_each_of_50_turns_is_stored_once(provider):
    provider.script = [*(use(screenshot, turn=turn) for turn in range(50)), "Seen."]
    run = Agent([screenshot], max_turns=60).run("Watch.", budget=1, **provider.options)
    close_all()
    assert (run.output, provider.refusals, provider.counts) == ("Seen.", [], 0)
    assert Path("runs/agentrt.db").stat().st_size < 1.7 * 50 * len(picture())


def test_a_phones_photograph_is_turned_and_made_to_fit(provider):
    exif = Image.Exif()
    exif[0x0112] = 6
    provider.script, photo = ["Seen."], File(picture((3000, 2200), "JPEG", exif=exif, quality=95))
    run = Agent().run("Look.", files=[photo], **provider.options)
    (sent,) = rules.sources(provider.bodies[-1])
    assert (len(photo.data) > 5_000_000, rules.picture(sent["data"])[1]) == (True, (1467, 2000))
    assert run.state(0)["files"][0]["base64"] == photo.base64


def test_too_many_pictures_for_one_request_are_summarised(provider):
    many = tool(
        lambda turn: [File(picture((9, 9), seed=turn * 99 + n)) for n in range(40)],
        name="many",
        idempotent=True,
    )
    turns = iter([*(use(many, turn=turn) for turn in range(4)), "Seen."])
    provider.script = lambda request: next(turns) if request.tools else "Notes."
    assert (Agent([many]).run("Watch.", **provider.options).output, provider.refusals) == (
        "Seen.",
        [],
    )


def test_a_model_that_takes_no_pictures_is_told_so(provider):
    refusal = 500, "server_error", "image input is not supported - hint: provide the mmproj"
    provider.script = lambda request: request.messages[0].text
    provider.fault = lambda request: refusal if "data:image" in request.messages[0].text else None
    run = Agent().run("Look.", files=[File(picture())], model="openai:local", **provider.options)
    assert run.output.endswith("was attached, but you cannot be shown pictures.")


def test_a_phase_hands_a_tools_file_to_a_model():
    async def body(ctx):
        return await ctx.model("Look.", files=[await ctx.call(screenshot, turn=1)])

    model = ScriptedModel(lambda request: str(request.messages[0].files[0].data == picture(seed=1)))
    assert one_phase(body).run("go", model=model).output == "True"


def test_what_no_model_could_be_shown_is_refused_before_the_run_starts():
    for name, data, problem in (
        ("notes.txt", b"Hello.", "notes.txt is not a PNG"),
        ("cut.png", picture()[:900], "damaged"),
        ("cut.pdf", pdf()[:300], "damaged, or needs a password"),
        ("long.pdf", pdf(101), "101 pages"),
        ("huge.png", picture() + bytes(20_000_000), "limit of 20 MB"),
        ("gone.png", None, "gone.png cannot be read"),
    ):
        data and Path(name).write_bytes(data)
        with pytest.raises(AgentrtError, match=problem):
            shop.mailer.run("go", files=[name])
    with pytest.raises(AgentrtError, match="research takes no"):
        research.run("go", files=[File(picture())], model="none")


def test_the_assistant_sees_the_pictures_in_its_workspace():
    Path("project").mkdir()
    Path("project/a.png").write_bytes(picture())
    Path("project/a.pdf").write_bytes(pdf())
    reads = [use("read_file", path="a.png"), use("read_file", path="a.pdf", look=True)]

    def script(request):
        return " ".join(file.name for file in request.messages[-1].all_files) or reads

    assert (
        assistant.run("go", workspace="project", model=ScriptedModel(script)).output
        == "a.png a.pdf"
    )


def test_a_long_pdf_is_not_summarised_at_every_turn(provider):
    provider.script = [*(use("email", to=to) for to in "abcd"), "Read."]
    run = shop.clerk.run("", files=[File(pdf(45))], **provider.options)
    assert (run.output, len(provider.requests)) == ("Read.", 5)


def test_a_file_that_was_refused_does_not_spoil_its_thread(provider):
    refusal = 400, "invalid_request_error", "Could not process the request."
    provider.script = lambda request: "Hello."
    provider.fault = lambda _: refusal if list(rules.sources(provider.bodies[-1])) else None
    options = {"thread": "t", **provider.options}
    assert shop.clerk.run("Look.", files=[File(picture())], **options).status == "failed"
    assert shop.clerk.run("Never mind.", **options).output == "Hello."
