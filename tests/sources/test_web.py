import asyncio
import gzip
import socket
import time
from contextlib import suppress

import ddgs.engines
import pytest
from ddgs.engines.duckduckgo import Duckduckgo

from agentrt import ToolError, research
from agentrt.core.text import addresses_in
from agentrt.sources import fetch, limits, memory, pacing
from agentrt.sources.addresses import is_public
from agentrt.sources.fetch import Fetcher
from agentrt.sources.passages import Link
from agentrt.sources.search import Ddgs, Searxng
from tests.support.documents import LEGACY, pdf
from tests.support.site import Site


def read(url, *allowed, proxy=""):
    async def once():
        fetcher = Fetcher(allowed, proxy)
        try:
            return await fetcher.read(url)
        finally:
            await fetcher.aclose()

    return asyncio.run(once())


def test_addresses_are_classified():
    private = (
        "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 0.0.0.0 224.0.0.1 "
        "255.255.255.255 192.0.0.192 168.63.129.16 ::1 :: fe80::1%eth0 fc00::1 fec0::1 ff02::1 "
        "::ffff:100.64.0.1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: ::7f00:1 2001::1"
    )
    assert list(filter(is_public, private.split())) == []
    assert all(map(is_public, ["93.184.216.34", "2606:4700::1111", "64:ff9b::5db8:d822"]))


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
)
def test_loopback_is_refused_before_any_request(site, host, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", site.url)
    with pytest.raises(ToolError, match="private address"):
        read(f"http://{host}:{site.server_port}/")
    assert site.seen == []


def test_every_redirect_is_checked(site):
    with Site() as inner:
        url = site.page("/go", "", status=302, location=inner.page("/", "<p>Inside.</p>"))
        with pytest.raises(ToolError, match="private address"):
            read(url, site.host)
        assert inner.seen == [] and read(url, "127.0.0.1").source == inner.url + "/"
    for target, problem in (("file:///etc/hostname", "Only plain"), ("/go", "redirects more than")):
        with pytest.raises(ToolError, match=problem):
            read(site.page("/go", "", status=302, location=target), site.host)


def test_size_and_time_are_capped(site, monkeypatch):
    def trickle(request):
        request.send(content_type="text/html")
        while not site.closing.wait(0.05):
            request.wfile.write(b"a")

    site.pages["/slow"] = trickle
    with pytest.raises(ToolError, match="larger than 30 MB"):
        read(
            site.page("/bomb", gzip.compress(b"a" * 40_000_000, 1), content_encoding="gzip"),
            site.host,
        )
    monkeypatch.setattr(limits, "FETCH_SECONDS", 0.5)
    with pytest.raises(ToolError, match="in time"):
        read(site.url + "/slow", site.host)


def test_fetch_is_polite(site):
    site.page("/robots.txt", "User-agent: *\nDisallow: /*/private", "text/plain")
    with pytest.raises(ToolError, match=r"robots\.txt"):
        read(site.page("/a/private", "<p>No.</p>"), site.host)
    assert site.visits("/a/private") == 0 and site.seen[0].headers["user-agent"].startswith(
        "agentrt/"
    )


def test_a_host_gets_only_two_requests_at_a_time(site):
    active, most = [], []

    def page(request):
        active.append(1)
        most.append(len(active))
        time.sleep(0.05)
        active.pop()
        request.send("Text.", content_type="text/plain")

    async def many():
        fetcher = Fetcher([site.host])
        await asyncio.gather(*(fetcher.read(f"{site.url}/p?{n}") for n in range(5)))
        await fetcher.aclose()

    site.pages["/p"] = page
    asyncio.run(many())
    assert len(most) == 5 and max(most) <= fetch.PER_HOST and site.visits("/robots.txt") == 1


def test_turns_are_spaced_across_tasks():
    async def three():
        began = time.monotonic()
        await asyncio.gather(*(pacing.take_turn("service", 0.1) for _ in range(3)))
        return time.monotonic() - began

    assert asyncio.run(three()) >= 0.19


def test_pdf_json_and_text_are_read_and_other_types_are_named(site):
    assert (
        read(site.page("/get", pdf("", "The fact."), "application/octet-stream"), site.host)
        .passages[0]
        .link()
        .endswith("/get#page=2")
    )
    assert (
        read(site.page("/j", '{"a": 1}', "application/json"), site.host).passages[0].text
        == '{"a": 1}'
    )
    with pytest.raises(ToolError, match="image/png"):
        read(site.page("/i", b"x", "image/png"), site.host)
    with pytest.raises(ToolError, match="404"):
        read(site.url + "/none", site.host)


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "latin-1"])
@pytest.mark.parametrize("declared", ["header", "meta", "nowhere"])
def test_legacy_pages(site, encoding, declared):
    html = (
        f'<meta charset="{encoding}">' if declared == "meta" else ""
    ) + f"<p>{LEGACY[encoding]}</p>"
    url = site.page(
        "/",
        html.encode(encoding),
        f"text/html; charset={encoding}" if declared == "header" else "text/html",
    )
    assert read(url, site.host).passages[0].text == LEGACY[encoding]


def test_pages_are_cached_until_they_expire_or_fresh_is_given(site, monkeypatch):
    site.article("/orla", "Orla", "Orla is tall.")

    def visits(**options):
        run = research.run("Orla", model="none", **site.options | options)
        return run.status, site.visits("/orla")

    assert [visits(), visits(), visits(fresh=True), visits(allow_hosts=[])] == [
        ("done", 1),
        ("done", 1),
        ("done", 2),
        ("failed", 2),
    ]
    monkeypatch.setattr(memory, "PAGE_SECONDS", 0)
    assert visits() == ("done", 3)


@pytest.fixture
def engine(site, monkeypatch):
    """ddgs itself, with a loopback engine as the only one that it knows."""
    local = type("Local", (Duckduckgo,), {"name": "local", "search_url": site.url + "/html"})
    monkeypatch.setitem(ddgs.engines.ENGINES, "text", {"local": local})
    return Ddgs("local")


def test_ddgs_results(site, engine):
    site.page(
        "/html", '<div class="body"><h2>Orla</h2><a href="https://orla.test/">A tower</a></div>'
    )
    assert engine.search("orla", 5) == [Link("https://orla.test/", "Orla", "A tower")]


@pytest.mark.parametrize("status", [200, 429])
def test_ddgs_cannot_tell_a_block_from_nothing_and_says_so(site, engine, status):
    site.page("/html", "<p></p>", status=status)
    with pytest.raises(ToolError, match="Either nothing matches, or the engines are blocking"):
        engine.search("orla", 5)


def test_an_encyclopedias_match_does_not_hide_that_every_engine_refused(site, engine, monkeypatch):
    wiki = type("Wiki", (Duckduckgo,), {"name": "wikipedia", "search_url": site.url + "/wiki"})
    monkeypatch.setitem(ddgs.engines.ENGINES["text"], "wikipedia", wiki)
    site.page("/wiki", '<div class="body"><h2>Orla</h2><a href="https://w.test/">A tower</a></div>')
    site.page("/html", "", status=429)
    with pytest.raises(ToolError, match="blocking"):
        Ddgs().search("orla", 5)


@pytest.fixture
def names(monkeypatch):
    """What each name resolves to. No other is found, but for 127.0.0.1."""
    table, real = {}, socket.getaddrinfo

    def resolve(host, port, family=0, type=0, proto=0, flags=0):
        host = host.decode() if isinstance(host, bytes) else host
        return real(table.get(host, host), port, family, type, proto, socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return table


def test_fake_ip_dns_and_an_unused_proxy_are_named_as_the_cause(names, monkeypatch):
    names["news.example"] = "198.18.0.7"
    with pytest.raises(ToolError, match=r"fake-IP.*--proxy.*--allow-host 198\.18\.0\.0/15"):
        read("http://news.example/")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    with pytest.raises(ToolError, match=r"could not be found.*HTTPS_PROXY.*--proxy"):
        read("http://other.example/")


def test_a_range_can_be_allowed(site):
    url = site.page("/", "Text.", "text/plain")
    assert read(url, "127.0.0.0/8").passages[0].text == "Text."
    with pytest.raises(ToolError, match="private address"):
        read(url, "10.0.0.0/8")


def test_a_proxy_is_used_only_for_what_is_not_plainly_private(site, names):
    names |= {"news.example": "198.18.0.7", "wiki.example": "10.0.0.7"}
    site.page("/a", "Text.", "text/plain")  # the site plays the proxy, and serves any host
    for host in ("news.example", "unresolved.example"):
        assert read(f"http://{host}/a", proxy=site.url).passages[0].text == "Text."
    site.page("/go", "", status=302, location="http://wiki.example/a")
    site.seen.clear()
    for url in ("wiki.example/a", "intranet/a", "10.0.0.7/a", "198.18.0.7/a", "news.example/go"):
        with pytest.raises(ToolError, match="private address"):
            read(f"http://{url}", proxy=site.url)
    assert site.visits("/a") == 0


@pytest.mark.parametrize(
    ("head", "text"),
    [
        ("<META HTTP-EQUIV='Refresh' CONTENT='0; URL=/new'>", "New."),
        ('<meta http-equiv="refresh" content="600; url=/new">', "Old."),
        ('<noscript><meta http-equiv="refresh" content="0; url=/new"></noscript>', "Old."),
        ('<meta http-equiv="refresh" content="1; url=/old#top">', "Old."),
    ],
    ids=["at once", "much later", "noscript", "itself"],
)
def test_a_meta_refresh_is_followed_as_a_redirect_is(site, head, text):
    site.page("/new", "<p>New.</p>")
    assert read(site.page("/old", f"{head}<p>Old.</p>"), site.host).passages[0].text == text


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [
        ("iso-8859-1", "utf-8-sig", "Été"),
        ("utf-8", "utf-16", "Été"),
        ("x-sjis", "cp932", "①東京"),
        ("ks_c_5601-1987", "cp949", "똠방"),
        ("iso-8859-9", "cp1254", "“İş”"),
        ("base64", "utf-8", "Plain"),
    ],
)
def test_charsets_are_read_as_browsers_read_them(site, label, encoding, text):
    url = site.page("/", text.encode(encoding), f"text/plain; charset={label}")
    assert read(url, site.host).passages[0].text == text


@pytest.mark.parametrize(("group", "obeyed"), [("agent", False), ("AgentRT/2", True)])
def test_a_robots_group_must_name_the_whole_product(site, group, obeyed):
    site.page("/robots.txt", f"User-agent: {group}\nDisallow: /", "text/plain")
    with suppress(ToolError):
        read(site.page("/a", "Text.", "text/plain"), site.host)
    assert site.visits("/a") == (not obeyed)


def test_searxng_can_tell(site):
    assert Searxng(site.url).search("a&format=html", 5) == []
    site.page("/search", '{"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]}')
    with pytest.raises(ToolError, match=r"blocked.*CAPTCHA"):
        Searxng(site.url + "/search").search("a", 5)


def test_a_users_own_back_end(site):
    class Mine:
        def search(self, query, limit):
            return [
                Link("javascript:alert(1)"),
                Link(site.article("/orla", "Orla", "Orla is tall.")),
            ]

    assert (
        "Orla is tall."
        in research.run("Orla", model="none", search=Mine(), allow_hosts=[site.host]).output
    )


@pytest.mark.parametrize(
    "url", ["https://a.test/b", "https://a.test/Moore's_law", "https://a.test/(b)"]
)
@pytest.mark.parametrize(
    "goal", ["请阅读{}，然后总结。", "{}を要約して", "Read “{}”.", "**{}**", "[a]({})"]
)
def test_an_address_is_found_however_it_is_set_in_a_sentence(url, goal):
    assert url in addresses_in(goal.format(url))
