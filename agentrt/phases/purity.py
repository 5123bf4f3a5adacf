"""Says which of the things that a phase can do are safe to do again at every resume.

Invariant: the lists here name what is safe. Anything else that the standard library offers is
refused, and the table at the end only chooses the words for that.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import NamedTuple

from pydantic import BaseModel

from agentrt.phases.stack import module_of


class Impurity(NamedTuple):
    """Something that a phase must not do, and what to write in its place."""

    did: str
    cure: str
    only_reads: bool = False  # it changes nothing, so it need not be stopped on the spot

    def message(self, where: str) -> str:
        why = "would differ at a resume" if self.only_reads else "a resume would repeat"
        return f"The phase {self.did}{where}, which {why}. {self.cure}"


_USE_A_TOOL = "Move that into a @tool, and write: await ctx.call(the_tool, ...)."
_OR_UNRECORDED = "If it only feeds a log or a metric, put it under: with agentrt.unrecorded():"
_NOT_BY_DEFAULT = "If a field's default does it, give the field its value."
CLOCK = Impurity(
    "read the clock", f"Write: await ctx.now(). {_NOT_BY_DEFAULT} {_OR_UNRECORDED}", True
)
RANDOM = Impurity(
    "drew a random value",
    f"Write: await ctx.uuid(), or rng = await ctx.random(). {_NOT_BY_DEFAULT}",
    True,
)
NETWORK = Impurity("used the network", f"{_USE_A_TOOL} For a model, write: await ctx.model(...).")
PROGRAM = Impurity("started a program", _USE_A_TOOL)
FILE = Impurity("wrote to a file", f"{_USE_A_TOOL} {_OR_UNRECORDED}")
DATABASE = Impurity("used a database", _USE_A_TOOL)
THREAD = Impurity(
    "handed work to a thread",
    f"{_USE_A_TOOL} For a computation, write: await asyncio.to_thread(function).",
)
SHARED = Impurity(
    "used a lock or a queue that was made outside it",
    "Make that inside the phase, or use it inside a @tool to share it between runs.",
)
TIMED_RETRY = Impurity(
    "stopped retrying by the clock",
    "Stop after a number of attempts, or put the loop under asyncio.timeout.",
    True,
)
PROCESS = Impurity("read the state of its process", f"{_USE_A_TOOL} {_OR_UNRECORDED}", True)

# The standard library's modules in C that only compute.
_PURE_MODULES = re.compile(
    r"_?(builtins|sys|gc|abc|ast|types|typing|warnings|weakref|contextvars|asyncio|imp|opcode|stat"
    r"|itertools|functools|operator|collections|heapq|bisect|array|struct|string|tokenize|symtable"
    r"|c?math(_integer)?|decimal|statistics|zoneinfo|locale|unicodedata|s?re|json|csv|pickle"
    r"|marshal|codecs(_\w+)?|multibytecodec|binascii|zlib|bz2|lzma|zstd|compression|pyexpat|xml"
    r"|elementtree|hashlib|hmac|md5|sha\d+|blake2|suggestions|contextlib|errno)"
)
# In its other modules, the functions and methods that only compute or read files. Opening a file
# is judged by its audit event, which has the mode.
_PURE_FUNCTIONS = {
    "datetime": r"(?!now$|utcnow$|today$).*",
    "time": r"sleep|mktime|strptime|tzset|get_clock_info",
    "io": r"(?!write|truncate).*",
    "posix": r"_path_\w+|fspath|[lf]?stat|access|listdir|scandir|readlink|getcwdb?|open|close"
    r"|p?read(into)?|lseek|isatty|get_terminal_size|cpu_count|strerror|get_blocking|uname|sysconf"
    r"|is_\w+|sched_getaffinity|inode|getxattr|listxattr|__\w+__",
    "thread": r"(?!start_).*",
    "socket": r"inet_\w+|[hn]to[hn][ls]|getdefaulttimeout|close",
    "ssl": r"(?!write$|read$|do_handshake$|RAND_).*",
    "random": r"getstate",
    "sqlite3": r"connect|keys|complete_statement",
}
# These read the clock unless they are given so many arguments.
TAKES_A_TIME = {"gmtime": 1, "localtime": 1, "ctime": 1, "asctime": 1, "strftime": 2}
SAFE_EVENTS = re.compile(
    r"import|exec|compile|builtins\.(id|breakpoint)|(sys|object|code|function|marshal|pickle|array|gc|glob|pdb)\..*"
    r"|cpython\..*|os\.(listdir|scandir|f?walk|[gl]\w+xattr)|pathlib\.Path\.(r?glob|walk)"
    r"|time\.sleep|(open_code|setopencodehook)"
)
# Libraries whose own clocks and jitter do not reach what a phase asks for.
_TRUSTED = re.compile(
    r"(pydantic_ai|pydantic_graph|anyio|tenacity|backoff|stamina|dateutil\.parser"
    r"|pandas\.core\.common|_pytest)\b"
)
# Nor do the times that these make up on the way: for a workbook that is being read, and for the
# defaults of a tool's parameters, which are no part of a call's identity.
_TRUSTED_CALLERS = ("openpyxl.reader.excel", "agentrt.core.signature")
# Libraries that only show what a program does, with files and threads of their own.
_DISPLAYS = re.compile(
    r"(rich|tqdm|structlog|loguru|opentelemetry|logfire|sentry_sdk|prometheus_client|coverage)\b"
)
# These act for whoever called them.
_GO_BETWEENS = sys.stdlib_module_names | {"agentrt", "pydantic", "pydantic_core", "None"}
DATABASE_METHODS = {"connect", "execute", "executemany", "callproc", "copy", "stream", "commit"}
_WORDS = {
    r"builtins\.input": Impurity("read from the terminal", "Write: await ctx.ask(question)."),
    r"time|datetime": CLOCK,
    r"random|uuid|posix\.(u|get)random|ssl\.RAND": RANDOM,
    r"posix\.(get|times)|resource|pwd|grp|socket\.gethostname": PROCESS,
    r"socket|ssl|select|http|urllib|smtplib|ftplib|imaplib|poplib": NETWORK,
    r"subprocess|posixsubprocess|(os|posix)\.(system|exec|fork|\w*spawn|pipe)": PROGRAM,
    r"sqlite3|g?dbm": DATABASE,
    r"thread|queue|multiprocessing": THREAD,
    r"io|open|shutil|tempfile|(os|posix)\.(write|remove|unlink|rename|replace|\w+dir|ch)": FILE,
}


def named(name: str) -> Impurity:
    """Describe a function or an audit event that is not known to be safe."""
    name = name.lstrip("_")
    found = (impurity for pattern, impurity in _WORDS.items() if re.match(pattern, name))
    return next(found, Impurity(f"called {name}", f"{_USE_A_TOOL} {_OR_UNRECORDED}"))


@lru_cache(maxsize=8192)
def of_builtin(owner: ModuleType | type, name: str) -> Impurity | None:
    """Judge a function in C, given its module or the class of the object that it is called on."""
    if isinstance(owner, type):
        homes = (one for one in owner.__mro__ if _is_in_c(vars(one).get(name)))
        home = next(homes, object).__module__
    else:
        home = owner.__name__
    package = home.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return DATABASE if name in DATABASE_METHODS and is_database_driver(package) else None
    short = package.lstrip("_")
    if _PURE_MODULES.fullmatch(package) or re.fullmatch(_PURE_FUNCTIONS.get(short, ""), name):
        return None
    return named(f"{short}.{name}")


def _is_in_c(attribute: object) -> bool:
    return type(attribute).__name__.endswith(("method_descriptor", "builtin_function_or_method"))


def is_database_driver(module: str) -> bool:
    """Say whether a module's package declares itself a driver, as PEP 249 has them all do."""
    package = sys.modules.get(module.partition(".")[0])
    return "paramstyle" in getattr(package, "__dict__", ())


def is_excused(impurity: Impurity, frames: Iterable[FrameType]) -> bool:
    """Say whether the innermost of these frames acts for a library that may do this."""
    modules = list(map(module_of, frames))
    actor = next((module for module in modules if not _acts_for_caller(module)), "")
    if impurity.only_reads or impurity is SHARED:
        is_on_the_way = any(module in _TRUSTED_CALLERS for module in modules)
        return is_on_the_way or bool(_TRUSTED.match(actor) or _DISPLAYS.match(actor))
    return bool(_DISPLAYS.match(actor))


def builtins_in(function: object) -> Iterator[BuiltinFunctionType]:
    """Yield the functions in C that calling this calls directly, which no profiler sees."""
    if isinstance(function, BuiltinFunctionType):
        yield function
    elif isinstance(function, partial):
        for part in (function.func, *function.args):
            yield from builtins_in(part)


def default_factories(value: object) -> Iterator[object]:
    """Yield those that pydantic has used to fill the fields of a value, at any depth."""
    if isinstance(value, BaseModel):
        given = value.model_fields_set
        for name, field in type(value).__pydantic_fields__.items():
            if name in given:
                yield from default_factories(vars(value).get(name))
            elif field.default_factory:
                yield field.default_factory
    elif type(value) in (list, tuple, dict):
        for item in value.values() if isinstance(value, dict) else value:  # type: ignore[attr-defined]
            if type(item) not in (str, int, float):
                yield from default_factories(item)


@cache
def _acts_for_caller(module: str) -> bool:
    return module.partition(".")[0] in _GO_BETWEENS
