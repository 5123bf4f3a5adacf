"""rich's live display, made safe to print above while it redraws itself."""

from rich.console import RenderableType
from rich.live import Live


class LiveArea(Live):
    def print(self, renderable: RenderableType) -> None:
        # A redraw between measuring the area and erasing it would erase lines above it too.
        with self._lock:
            self.console.print(renderable)
