"""The page of a thread, with the replies that are being written."""

from dataclasses import replace

from markupsafe import Markup

from agentrt.history.redaction import hider
from agentrt.runtime import drafts
from agentrt.runtime.run import Run
from agentrt.views import html, transcript
from agentrt.views.html import Live

MOST_TURNS = 50
MOST_KEPT = 500  # finished turns. They never change, and an open page is drawn again and again
_finished: dict[tuple[str, Live], Markup] = {}


def being_written(run: Run) -> dict[str, str]:
    """By call. Only this process's models are seen at work."""
    own = drafts.of(run.record).items()
    return {call: draft.whole(thinking=False) for call, draft in own if not draft.task}


def page(turns: list[Run], live: Live, takes_files: bool) -> str:
    drawn = html.render(
        "thread.html",
        live,
        turns=[_turn(run, replace(live, version="")) for run in turns],
        first=turns[0],
        latest=turns[-1],
        is_chat=transcript.speaks(turns[-1]),
        takes_files=takes_files,
    )
    return hider(*turns)(drawn)


def _turn(run: Run, live: Live) -> Markup:
    if drawn := _finished.get((run.record.uid, live)):
        return drawn
    is_chat = transcript.speaks(run)
    # Read first, so that a reply that ends meanwhile is in one of the two.
    writing, told = being_written(run) if is_chat else {}, transcript.so_far(run)[0]
    told = live.reader.events(run, told)
    results = {event.call: event for event in told if event.type == "result"}
    writing = {call: text for call, text in writing.items() if all(e.call != call for e in told)}
    values = {"told": told, "results": results, "drafts": writing, "is_chat": is_chat}
    drawn = Markup(html.render("turn.html", live, run=run, **values))
    if run.status == "done":
        if len(_finished) >= MOST_KEPT:
            _finished.clear()
        _finished[run.record.uid, live] = drawn
    return drawn
