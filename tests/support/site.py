import json
from urllib.parse import parse_qs, urlsplit

from tests.support.loopback import Loopback


class Site(Loopback):
    """A web site, which is also a SearXNG server whose every search finds `hits`."""

    def __init__(self):
        super().__init__()
        self.pages = {"/search": self._search}
        self.hits = []
        self.seen = []

    def page(self, path, body, kind="text/html", status=200, **headers):
        self.pages[path] = lambda request: request.send(body, status, content_type=kind, **headers)
        return self.url + path

    def article(self, path, title, text):
        html = (
            f"<title>{title}</title><body><article><h1>{title}</h1><p>{text}</p></article></body>"
        )
        self.hits.append({"url": self.url + path, "title": title, "content": "A snippet."})
        return self.page(path, html)

    def answer(self, request):
        self.seen.append(request)
        self.pages.get(urlsplit(request.path).path, lambda r: r.send(status=404))(request)

    def visits(self, path):
        return sum(urlsplit(request.path).path == path for request in self.seen)

    def _search(self, request):
        assert parse_qs(urlsplit(request.path).query)["format"] == ["json"]
        request.send(json.dumps({"results": self.hits}), content_type="application/json")

    @property
    def options(self):
        return {"searxng": self.url, "allow_hosts": [self.host]}
