from contextlib import suppress
from functools import cache
from html.parser import HTMLParser

import anyio
import pytest

import relevo
from relevo.sim.explore import ExploreRequest, searching
from relevo.sim.report import ExplorationPage, write_run_report
from relevo.sim.run import Options, run_plan
from relevo.sim.scenario import load_plan

VOID = {"meta", "wbr"}


class Node:
    """Just enough of a DOM to read a page without a browser."""

    def __init__(self, tag, attributes=()):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def __iter__(self):
        for child in self.children:
            if isinstance(child, Node):
                yield child
                yield from child

    def all(self, name):
        """The descendants that have this tag, class or id."""
        return [n for n in self if name in (n.tag, n.attributes.get("id"), *n.attributes.get("class", "").split())]

    def one(self, name):
        [node] = self.all(name)
        return node

    @property
    def text(self):
        return " ".join(self._raw().split())

    def _raw(self):
        return "".join(child._raw() if isinstance(child, Node) else child for child in self.children)


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.stack = [Node("document")]

    def handle_starttag(self, tag, attributes):
        self.stack[-1].children.append(node := Node(tag, attributes))
        if tag not in VOID:
            self.stack.append(node)

    def handle_endtag(self, tag):
        assert self.stack.pop().tag == tag

    def handle_data(self, data):
        self.stack[-1].children.append(data)


@pytest.fixture(scope="session")
def read_page():
    """Parses a page, and fails unless every element is closed and every link leads somewhere in it."""

    def read(path):
        parser = Parser()
        parser.feed(path.read_text(encoding="utf-8"))
        [page] = parser.stack
        ids = [node.attributes["id"] for node in page if "id" in node.attributes]
        targets = {node.attributes.get(name) for node in page for name in ("href", "popovertarget")} - {None}
        assert len(set(ids)) == len(ids) and {target.removeprefix("#") for target in targets} <= set(ids)
        page.path = path
        return page

    return read


@pytest.fixture(scope="session")
def report(tmp_path_factory, read_page):
    """Simulates a target and reads its report."""

    def make(target, settings=None, **options):
        plan, chosen = load_plan(target).with_settings(settings or {}), Options(**options)
        path = tmp_path_factory.mktemp("report") / "run.html"
        write_run_report(path, run_plan(plan, chosen), (plan, chosen))
        return read_page(path)

    return make


async def search():
    await anyio.sleep(1)
    return "three hits"


async def careless(ctx):
    with suppress(Exception):
        return f"Found <b id=mine>{await ctx.call('search', search)}"
    return "Found <b id=mine>nothing"


async def stubborn(ctx):
    while True:
        with suppress(Exception):
            return await ctx.call("search", search)
        await anyio.sleep(10)


@pytest.fixture(scope="session")
def explore(tmp_path_factory, read_page):
    """Explores a scenario, or else one careless and two stubborn tasks, and reads the page."""

    @cache
    def make(scenario=None):
        bodies = {"careless": careless, "stubborn": stubborn, "dogged": stubborn}
        tasks = [relevo.Task(name, body, timeout=120, max_attempts=2) for name, body in bodies.items()]
        path = tmp_path_factory.mktemp("report") / "exploration.html"
        with searching(ExploreRequest(scenario or tasks)) as found:
            page = ExplorationPage(found)
            found.run(0, 1, None, keep=page.keep)
            page.write(path)
        return read_page(path)

    return make
