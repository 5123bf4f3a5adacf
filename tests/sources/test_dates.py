"""Sources' own dates and publishers, their versions, and limits by site and by age."""

from datetime import date, timedelta
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from agentrt import research
from agentrt.core.errors import UsageError
from agentrt.sources import filters, formats, ranking
from agentrt.sources.passages import Link
from agentrt.sources.versions import is_reprint
from agentrt.testing import use
from tests.agents.test_research import model
from tests.support import library

BODY = "\n\nThe tower is 47 metres tall.\n"
POLICY = (
    "# Retention policy\n\nLast updated: {}\n\n## Orla\n\nThe logs of the Orla lighthouse are "
    "kept for {} days, after which the keeper must delete them from every machine.\n"
)
WIRE = (
    "The Orla lighthouse is 47 metres tall, the harbour board said after its survey of the coast."
)


def stated(text, kind="markdown", name="a.md"):
    passage = formats.read("/" + name, name, kind, text.encode()).passages[-1]
    return passage.date, passage.publisher


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Last updated: 5 March 2024", "2024-03-05"),
        ("Version 3 | Effective date: March 5, 2024", "2024-03-05"),
        ("Published 2021-01-02 · Updated on 2024-03-05", "2024-03-05"),
        ("This page last modified on 2022-10-10 17:29:48 UTC", "2022-10-10"),
        ("Last updated: 2020", "2020"),
        ("Data 2020", ""),
        ("March 2024", "2024-03"),
        ("Stand: 05.03.2024", "2024-03-05"),
        ("Mis à jour le 5 mars 2024", "2024-03-05"),
        ("更新日期：2024年3月5日", "2024-03-05"),
        ("تاريخ النشر: 5 مارس 2024", "2024-03-05"),
        ("Date: 03/05/2024", "2024"),
        ("---\ndate: 2024-03-05\n---", "2024-03-05"),
        ("Published 5 March 2019, updated 6 June 2024", "2024-06-06"),
        ("Owner: HR\nLast updated: 1 June 2020\nNext review date: 1 June 2021", "2020-06-01"),
        ("The act (effective 1 January 2005) still applies.", ""),
        ("Deadline: 5 March 2024", ""),
        ("Date of birth: 5 March 1984", ""),
        ("The lamp was updated on 5 March 2024.", ""),
        ("© 2019 The Harbour Board", ""),
        ("Updated: 31 February 2024", ""),
        ("5 March 2024\n\nRain.\n\n6 March 2024", ""),
    ],
)
def test_only_a_documents_own_date_is_taken(line, expected):
    assert stated(line + BODY)[0] == expected


@pytest.mark.parametrize(
    "head",
    [
        '<meta property="article:published_time" content="2024-03-05T10:00:00+01:00">'
        '<meta property="og:site_name" content="Coast News">',
        '<script type="application/ld+json">{"datePublished": "2020-01-01", "dateModified": '
        '"2024-03-05", "publisher": {"@type": "Organization", "name": "Coast News"}}</script>',
        '<meta name="citation_publication_date" content="2024/03/05">'
        '<meta name="citation_publisher" content="Coast News">',
    ],
)
def test_a_page_states_them_in_its_metadata(head):
    assert stated(f"<head>{head}</head><p>{BODY}</p>", "html") == ("2024-03-05", "Coast News")


def test_mail_and_names():
    mail = "From: Harbour Board\nDate: Tue, 05 Mar 2024 10:00:00 +0100\nSubject: Orla" + BODY
    assert stated(mail, "mail") == ("2024-03-05", '"Harbour Board"')
    assert stated(f"From a@b Tue Mar 5\n{mail}", "mbox")[0] == ""
    assert stated(BODY, name="minutes 2024-03-05.md")[0] == "2024-03-05"


@pytest.fixture
def versions(tmp_path):
    (docs := tmp_path / "policies").mkdir()
    (docs / "a.md").write_text(POLICY.format("2 May 2021", 30))
    (docs / "b.md").write_text(POLICY.format(date.today() - timedelta(days=10), 90))
    return docs


def test_the_newer_version_comes_first_and_the_older_is_marked(versions):
    seen = []
    run = research.run("How long are Orla's logs kept?", docs=versions, model="none")
    assert [c["source"][-4:] for c in run.citations] == ["b.md", "a.md"]
    assert "(a.md, 2021-05-02) *(a newer version: b.md, 20" in run.output
    research.run("How long are Orla's logs kept?", docs=versions, model=model(seen))
    assert "(dated 2021-05-02; a newer version is b.md, 20" in library.text_of(seen[-2])
    assert "has a newer version, b.md" in library.text_of(seen[-1])


def test_documents_that_are_only_worded_alike_are_no_versions(versions):
    (versions / "a.md").write_text(POLICY.replace("Retention", "Vesk").format("2 May 2021", 30))
    assert "newer" not in research.run("Orla's logs", docs=versions, model="none").output


@pytest.mark.parametrize(
    ("old", "new", "are_versions"),
    [
        ("germany/policy.md", "france/policy.md", False),
        ("a.md#Germany", "b.md#France", False),
        ("archive/policy.md", "rules/policy.md", True),
        ("Jan 2021/policy.md#II. Logs", "Jun 2024/policy.md#III. Logs", True),
        ("2021/policy.md#3.1 Logs", "2024/policy.md#4.1 Logs", True),
    ],
)
def test_folders_and_sections_tell_documents_apart(old, new, are_versions):
    for place, year in ((old, 2021), (new, 2024)):
        name, _, section = place.partition("#")
        (path := Path("docs", name)).parent.mkdir(parents=True, exist_ok=True)
        heading = f"## {section}\n\n" if section else ""
        path.write_text(
            f"# Policy\n\nUpdated: {year}-05-02\n\n{heading}{WIRE} It costs {year - 2000}."
        )
    output = research.run("Orla", docs="docs", model="none").output
    assert ("a newer version" in output) == are_versions
    assert f"({old.partition('#')[0]}, 2021" in output


@pytest.mark.parametrize(
    "field", ["lastmod: ", "last_modified_at: ", "updated: '", "dateModified: "]
)
def test_the_last_change_in_front_matter_is_the_date(field):
    fields = "date: 2019-01-01\n" + "".join(f"key{n}: a\n" for n in range(9))
    text = f"---\n{fields}{field}2026-12-20\n---\n\n{WIRE}"
    assert formats.read("/a.md", "a.md", "markdown", text.encode()).passages[0].date == "2026-12-20"


@pytest.mark.parametrize("written", ["٥ مارس ٢٠٢٤", "٢٠٢٤-٠٣-٠٥"])
def test_a_date_may_have_other_digits(written):
    assert passage(f"آخر تحديث: {written}\n{WIRE}", "a.txt").date == "2024-03-05"


def test_a_number_in_a_title_is_not_taken_for_a_year(versions):
    for name, number, date_ in (("a", 2041, "2 May 2021"), ("b", 2057, "2 May 2022")):
        text = POLICY.replace("Retention policy", f"Invoice {number}").format(date_, number)
        (versions / f"{name}.md").write_text(text)
    assert "newer" not in research.run("Orla's logs", docs=versions, model="none").output


def test_a_recent_document_is_found_among_hundreds_of_old_ones(versions):
    for n in range(320):
        (versions / f"{n}.txt").write_text(f"Updated: 2001-01-01\n\nOrla logs, Orla logs {n}.")
    run = research.run("Orla logs", docs=versions, model="none", max_age=30)
    assert {citation["source"][-4:] for citation in run.citations} == {"b.md"}


def test_a_follow_up_keeps_no_evidence_that_its_own_limits_rule_out(versions, docs):
    first = research.run("How long are Orla's logs kept?", docs=versions, model=model())
    assert "30 days" in first.output
    assert "30 days" not in research.run("Now?", thread=first.id, max_age=30, model=model()).output
    assert "days" not in research.run("And?", thread=first.id, docs=docs, model=model()).output


def test_max_age_leaves_out_what_states_an_older_date(versions):
    (versions / "c.txt").write_text("Orla has logs.")
    run = research.run("Orla logs", docs=versions, model="none", max_age=30)
    assert {citation["source"][-4:] for citation in run.citations} == {"b.md", ".txt"}


def test_on_the_web_the_engine_is_told_and_code_holds_it_to_that(site):
    site.article("/new", "Orla", "The Orla lighthouse is 47 metres tall.")
    site.article("/old", "Orla", "Published: 2 May 2001</p><p>The Orla lighthouse is 12 metres.")
    site.hits.append({"url": f"http://localhost:{site.host.split(':')[1]}/other"})
    run = research.run("Orla", model="none", max_age=20, sites=["127.0.0.1"], **site.options)
    asked = parse_qs(urlsplit(site.seen[0].path).query)
    assert (asked["q"], asked["time_range"]) == (["Orla site:127.0.0.1"], ["month"])
    assert {citation["source"] for citation in run.citations} == {site.url + "/new"}
    assert "/other" not in str([call.request for call in run.calls])


def test_a_model_cannot_leave_the_sites(site):
    other = f"localhost:{site.host.split(':')[1]}"
    site.article("/orla", "Orla", f"Orla is 47 metres tall. <a href='http://{other}/x'>More</a>")
    site.page("/vesk", "<p>Vesk is red.</p>")
    site.page("/away", "", status=302, location=f"http://{other}/vesk")
    site.hits.append({"url": site.url + "/away"})

    def wandering(request):
        urls = [site.url + "/orla", f"http://{other}/x", site.url + "/away"]
        turn = len(request.messages) // 2
        return use("read_page", url=urls[turn]) if turn < 3 else library.research(request)

    options = site.options | {"allow_hosts": [site.host, other], "sites": ["127.0.0.1"]}
    run = research.run("Orla?", model=model(tasking=wandering), **options)
    assert site.visits("/x") == 0
    assert {citation["source"] for citation in run.citations} == {site.url + "/orla"}


def test_a_search_of_ones_own_needs_no_new_parameter(site):
    class Intranet:
        def search(self, query, limit):
            return [Link(site.article("/orla", "Orla", "Orla is 47 metres tall."))]

    run = research.run("Orla", model="none", search=Intranet(), max_age=5, allow_hosts=[site.host])
    assert "47 metres" in run.output


@pytest.mark.parametrize(
    ("url", "is_on"),
    [
        ("https://docs.example.org/a", True),
        ("https://EXAMPLE.org.:8443/", True),
        ("https://badexample.org/", False),
        ("https://example.org.evil.test/", False),
        ("https://example.org@evil.test/", False),
    ],
)
def test_a_site_is_its_host_and_subdomains(url, is_on):
    assert filters.is_on(url, ["https://www.Example.org/"]) == is_on


def test_a_site_with_a_path_is_refused():
    with pytest.raises(UsageError, match="a host's name"):
        research.run("Orla", model="none", sites=["example.org/blog"])


@pytest.mark.parametrize(
    ("second", "mark"),
    [(WIRE, " *(copies of one text)*"), ("At 47 metres, the Orla lighthouse is tall.", "")],
)
def test_the_report_says_what_rests_on_one_source_or_on_copies(docs, second, mark):
    (docs / "orla.md").write_text(WIRE)
    (docs / "orla2.md").write_text(f"{second} Its keeper has been there for 9 years.")

    def tasking(request):
        if len(request.messages) == 1:
            names = ("orla.md", "orla2.md", "vesk.html")
            return [use("read_document", source=str(docs / name)) for name in names]
        return {"findings": library.claims(request)}

    def writer(request):
        facts = sorted(library.claims(request), key=lambda fact: "Vesk" in fact["text"])
        both = [fact["passages"][0] for fact in facts[:2]]
        tall = {"text": "The Orla lighthouse is 47 metres tall.", "passages": both}
        return {"title": "Orla", "summary": [tall], "key_findings": facts[2:]}

    run = research.run(library.QUESTION, docs=docs, model=model(tasking=tasking, writing=writer))
    assert f"47 metres tall. [[1]] [[2]]{mark}\n" in run.output
    assert "1871. [[3]] *(one source)*\n" in run.output


def passage(text, name):
    (only,) = formats.read(f"/{name}", name, "text", text.encode()).passages
    return only


@pytest.mark.parametrize("line", ["Last updated: {}-01-01", "Last updated: {}", "Revised in {}."])
def test_a_text_that_was_only_dated_again_is_still_found_and_has_no_newer_version(line):
    old, new = (passage(f"{line.format(n)}\n{WIRE}", f"wire_v{n}.txt") for n in (2020, 2024))
    assert ranking.best([old, new], "Orla", 5).passages == (new, old)


@pytest.mark.parametrize(("height", "expected"), [("47", True), ("48", False)])
def test_reprints_have_datelines_of_their_own_but_the_same_figures(height, expected):
    one = passage(f"Leith, 2 May: {WIRE}", "a.txt")
    other = passage(f"Oban, 3 May: {WIRE.replace('47', height)}", "b.txt")
    assert is_reprint(one, other) == expected
