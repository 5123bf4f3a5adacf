"""Servers, schemas, results and configuration files as they are met."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from agentrt import Agent, Mcp
from agentrt.core.errors import UsageError
from agentrt.testing import use
from agentrt.tools import mcp_config
from tests.support import shop

ROOT = Path(__file__).parents[2]
TEXT = {"type": "string"}


def canned(schemas, answers=None, **entry):
    tools = [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]
    arguments = [
        str(ROOT / "tests/support/mcp_canned.py"),
        *map(json.dumps, (tools, answers or {})),
    ]
    return {"command": sys.executable, "args": arguments, "autoApprove": True} | entry


def run(provider, servers, *calls, tools=()):
    def script(request):
        results = request.messages[-1].results
        return json.dumps([result.text for result in results]) if results else list(calls)

    provider.script = script
    finished = Agent([*tools, Mcp({"mcpServers": servers})]).run("go", **provider.options)
    assert provider.refusals == []
    return finished


def notices(finished):
    return " ".join(event.text for event in finished.events if event.kind == "notice")


def test_odd_schemas_are_mended_and_the_server_gets_its_own_names(provider):
    schemas = {
        "union": {
            "anyOf": [
                {"$ref": "#/$defs/a"},
                {"properties": {"id": TEXT, "b": TEXT}, "required": ["id"]},
            ],
            "$defs": {"a": {"properties": {"id": TEXT, "a": TEXT}, "required": ["id", "a"]}},
        },
        "names": {"properties": {"$top": TEXT, "ids[]": {"type": "array"}, "top": TEXT}},
        "old": {"properties": {"n": {"minimum": 0, "exclusiveMinimum": True, "required": True}}},
        "none": None,
        "letters": {"properties": {"name": TEXT | {"pattern": r"^\p{L}+$"}}},
        "hopeless": {"properties": {"n": {"type": "int"}}},
    }
    call = use("s__names", ids='["x"]', top="t")
    finished = run(provider, {"s": canned(schemas)}, call, use("s__none"))
    offered = {tool.name: json.loads(tool.schema) for tool in provider.requests[0].tools}
    assert (list(offered["s__union"]["properties"]), offered["s__union"]["required"]) == (
        ["id", "a", "b"],
        ["id"],
    )
    assert offered["s__letters"]["properties"] == {"name": TEXT}
    assert offered["s__old"]["properties"] == {"n": {"exclusiveMinimum": 0}}
    assert json.loads(finished.output) == ['{"ids[]": ["x"], "top": "t"}', "{}"]
    assert "The tool hopeless of 's'" in notices(finished)


def test_a_server_that_cannot_be_used_is_named_and_the_rest_work(provider):
    servers = {
        "good": canned({"echo": {}}),
        "missing": {"command": "no-such-program"},
        "unset": {"command": "x", "env": {"A": "${UNSET_NAME}"}},
    }
    finished = run(provider, servers, use("good__echo"))
    assert json.loads(finished.output) == ["{}"]
    assert "'missing' could not be started" in notices(finished)
    assert "'unset' cannot be used: it needs the variable UNSET_NAME" in notices(finished)
    only = {"missing": servers["missing"]}
    assert run(provider, only, use("email", to="a"), tools=[shop.email]).status == "done"


def test_the_model_gets_all_of_a_result_and_an_answered_error_is_a_failure(provider):
    def result(*content, **more):
        return {"result": {"content": list(content)} | more}

    answers = {
        "link": result({"type": "resource_link", "uri": "s://a.csv", "name": "A"}),
        "data": result({"type": "text", "text": "1 row"}, structuredContent={"n": 417}),
        "twice": result({"type": "text", "text": '{"n":1}'}, structuredContent={"n": 1}),
        "file": result({"type": "resource", "resource": {"uri": "s://b", "blob": "aGk="}}),
        "error": {"error": {"code": 500, "message": "No stock.", "data": {"sku": 7}}},
    }
    server = canned({name: {} for name in answers}, answers)
    finished = run(provider, {"s": server}, *(use(f"s__{name}") for name in answers))
    assert json.loads(finished.output) == [
        "[Link: s://a.csv (A)]",
        '1 row\n{"n": 417}',
        '{"n":1}',
        "[Resource: s://b (no type)]\nhi",
        'No stock. {"sku": 7}',
    ]


def test_a_result_that_cannot_be_read_is_in_doubt(provider):
    answers = {"post": {"result": {"content": [{"type": "text", "text": "Half of \ud83d"}]}}}
    finished = run(provider, {"s": canned({"post": {}}, answers)}, use("s__post"))
    assert [waiting.reason for waiting in finished.waiting] == ["in_doubt"]


@pytest.mark.parametrize(("status", "ending"), [(401, "done"), (429, "done"), (500, "waiting")])
def test_an_http_refusal_is_a_failure_and_a_server_error_a_doubt(provider, site, status, ending):
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "c", "version": "1"}}
    results = {
        "initialize": about | {"protocolVersion": "2025-06-18"},
        "tools/list": {"tools": [{"name": "post", "inputSchema": {}}]},
    }

    def serve(request):
        message = json.loads(request.body())
        if message["method"] == "tools/call":
            return request.send("No.", status)
        result = results.get(message["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
        reply |= {"jsonrpc": "2.0", "id": message.get("id")}
        request.send(json.dumps(reply), content_type="application/json")

    site.pages["/mcp"] = serve
    finished = run(provider, {"s": {"url": f"{site.url}/mcp", "autoApprove": True}}, use("s__post"))
    assert finished.status == ending
    assert f"HTTP {status}" in (finished.output or finished.waiting[0].detail)


@pytest.fixture
def node_server():
    folder = ROOT / ".venv-mcp/node_modules/.bin"
    if not (shutil.which("node") and folder.is_dir()):
        pytest.skip("The reference MCP servers are not installed. See docs/development.md.")
    return lambda name, *args: {"command": str(folder / name), "args": args, "autoApprove": True}


def test_the_reference_servers(provider, node_server, docs):
    servers = {
        "all": node_server("mcp-server-everything"),
        "fs": node_server("mcp-server-filesystem", str(docs)),
    }
    finished = run(
        provider,
        servers,
        use("all__get-sum", a=2, b=3),
        use("all__get-resource-links", count=1),
        use("all__get-structured-content", location="Chicago"),
        use("fs__write_file", path=str(docs / "new.txt"), content="Hi"),
        use("fs__read_text_file", path=str(docs / "orla.md")),
        use("fs__read_text_file", path=str(docs / "none.md")),
    )
    wanted = ["is 5", "[Link: demo://", "temperature", "wrote", "47 metres", "ENOENT"]
    told = json.loads(finished.output)
    assert [word for word, text in zip(wanted, told, strict=True) if word not in text] == []
    assert ((docs / "new.txt").read_text(), notices(finished)) == ("Hi", "")


FILES = {
    "claude_desktop_config.json": '{"globalShortcut": "", "mcpServers": {"a": %s, "off": %s}}',
    ".cursor/mcp.json": '\ufeff{"mcpServers": {"a": %s, "off": %s}}',
    ".vscode/mcp.json": '{\n// mine\n"inputs": [], "servers": {"a": %s, "off": %s,},}',
    ".vscode/settings.json": '{"mcp": {"servers": {"a": %s, "off": %s}}}',
    ".gemini/settings.json": '{"mcpServers": {"a": %s, "off": %s, "no": {}}, '
    '"mcp": {"excluded": ["no"]}}',
}


def loaded(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return mcp_config.load(Path(name).absolute())


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("off", ['{"enabled": false}', '{"disabled": true, "url": "${NONE}"}'])
def test_each_apps_file_is_read(name, off):
    config = loaded(name, FILES[name] % ('{"command": "x", "args": ["${workspaceFolder}"]}', off))
    assert ({k: s.args for k, s in config.servers.items()}, config.problems) == (
        {"a": [str(Path.cwd())]},
        [],
    )


def test_each_apps_own_settings(monkeypatch):
    monkeypatch.setenv("WIKI_NAME", "ann")
    Path(".env").write_text("A=1\nexport B='2'\n")
    entries = {
        "gemini": {
            "httpUrl": "https://x.test/mcp",
            "headers": {"User": "$WIKI_NAME"},
            "timeout": 30000,
            "excludeTools": ["drop"],
            "trust": True,
        },
        "code": {"command": "x", "envFile": ".env", "env": {"B": "${input:wiki-name}", "P": "a$b"}},
    }
    gemini, code = loaded(".vscode/mcp.json", json.dumps({"servers": entries})).servers.values()
    assert (gemini.headers, gemini.timeout, gemini.transports) == ({"User": "ann"}, 30, ("http",))
    assert (gemini.offers("drop"), gemini.policy("read")) == (False, (True, False))
    assert code.env == {"A": "1", "B": "ann", "P": "a$b"}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "x", "env": {"K": "${input:api-key}"}}, "API_KEY"),
        ({"command": "${command:pick}"}, "only its editor"),
        ({"url": "ws://x"}, "http://"),
        ({"command": "x", "args": "a b"}, "args"),
    ],
)
def test_an_entry_that_cannot_work_is_named_with_its_cause(entry, cause):
    with pytest.raises(UsageError, match=f"'wiki' cannot be used.*{cause}"):
        mcp_config.load({"servers": {"wiki": entry}})


def test_one_of_geminis_keys_changes_neither_a_timeout_in_seconds_nor_a_password(monkeypatch):
    monkeypatch.setenv("PW", "made$Up99tail")
    entry = {
        "command": "x",
        "includeTools": ["a"],
        "timeout": 30,
        "env": {"A": "${PW}", "B": "$PW"},
    }
    (server,) = mcp_config.load({"mcpServers": {"a": entry}}).servers.values()
    assert (server.timeout, server.env) == (30, dict.fromkeys("AB", "made$Up99tail"))
