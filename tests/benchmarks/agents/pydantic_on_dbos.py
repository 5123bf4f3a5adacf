"""With `DBOSDurability`, on DBOS at its best. The tool is a step, so that it is recorded too."""

from contextlib import asynccontextmanager, contextmanager

from dbos import DBOS, SetWorkflowID
from pydantic_ai.durable_exec.dbos import DBOSDurability

from tests.benchmarks.agents import GOAL, page, pydantic_alone
from tests.benchmarks.agents.pydantic_alone import UNLIMITED, drain
from tests.benchmarks.contenders.with_dbos import configure


def make(path, url, tool=page):
    configure(path, "best", "agents")
    durability = DBOSDurability(event_stream_handler=drain)
    return pydantic_alone.make(url, DBOS.step(name="page")(tool), durability)


@contextmanager
def sync(path, url):
    agent = make(path, url)

    @DBOS.workflow(name="run")
    def run():
        return agent.run_sync(GOAL, usage_limits=UNLIMITED).output

    DBOS.launch()
    yield run


@asynccontextmanager
async def concurrent(path, url):
    agent = make(path, url)

    @DBOS.workflow(name="run")
    async def run():
        return (await agent.run(GOAL, usage_limits=UNLIMITED)).output

    DBOS.launch()
    yield run


def once(path, url, tool):
    """One run with a fixed id, which a second process takes up."""
    agent = make(path, url, tool)

    @DBOS.workflow(name="run")
    def run():
        return agent.run_sync(GOAL, usage_limits=UNLIMITED).output

    DBOS.launch()
    with SetWorkflowID("once"):
        DBOS.start_workflow(run).get_result()
    return "done"
