import shutil

from agentrt.history.snapshot import Snapshot
from agentrt.sources.memory import forget_run


def delete_run(run: Snapshot) -> None:
    store = run.store
    store.delete(run.record).result()
    shutil.rmtree(store.folder / run.id, ignore_errors=True)
    forget_run(store.folder, run.id)
    store.shrink()
