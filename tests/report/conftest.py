from html.parser import HTMLParser

import pytest

from relevo.sim.report import write_run_report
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
        anchors = {f"#{node.attributes['id']}" for node in page if "id" in node.attributes}
        assert {node.attributes["href"] for node in page if "href" in node.attributes} <= anchors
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
