"""Since Python 3.14, an annotation may name a type that was imported only for type checking, with no quotes."""

import sys
from typing import TYPE_CHECKING

import pytest

import relevo

if TYPE_CHECKING:
    from decimal import Decimal

    from langchain_core.runnables import RunnableConfig

    from relevo import Run

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")


def test_a_tool_may_have_one_and_its_effect_still_runs_once():
    paid = []

    @relevo.tool(effect=True)
    async def pay(amount: Decimal, config: RunnableConfig):
        paid.append(amount)

    async def body(ctx):
        await pay(5, {})
        if ctx.attempt == 1:
            raise relevo.ToolError("timeout")

    assert (relevo.simulate([relevo.Task("t", body)]).status, paid) == ("complete", [5])


def test_a_check_may_have_one():
    def never_holds(run: Run):
        raise AssertionError("as planned")

    [failure] = relevo.explore("valid-pause", runs=0, checks=[never_holds]).failures
    assert "as planned" in failure.detail
