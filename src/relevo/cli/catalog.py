"""`relevo scenarios` and `relevo schema`: what comes with Relevo."""

import click

from relevo.schemas.errors import InputError, unknown

SCHEMAS = {
    "scenario": "scenario.Scenario",
    "fault": "fault.Fault",
    "run": "run.Run",
    "program-run": "program.ProgramRun",
    "outcome": "outcome.Outcome",
    "error": "outcome.Error",
    "claim": "outcome.Claim",
    "decision": "decision.Decision",
    "summary": "summary.Summary",
    "exploration": "exploration.Exploration",
    "claude-check": "claude.SessionCheck",
    "comparison": "comparison.Comparison",
}


@click.command()
@click.argument("name", required=False)
def scenarios(name: str | None) -> None:
    """List the bundled scenarios, or print the one called NAME to copy."""
    from relevo.cli.render.terminal import say
    from relevo.sim.scenario import bundled, load_plan

    paths = bundled()
    if name is None:
        width = max(map(len, paths)) + 2
        for each, path in paths.items():
            say(load_plan(path).settings.description, prefix=(each.ljust(width), "bold"))
    elif name in paths:
        click.echo(paths[name].read_text(encoding="utf-8"), nl=False)
    else:
        raise InputError(unknown("scenario", name, paths))


@click.command(epilog=f"NAME is one of: {', '.join(SCHEMAS)}.")
@click.argument("name")
def schema(name: str) -> None:
    """Print the JSON Schema of a scenario or a result."""
    import json
    from importlib import import_module

    if name.lower() not in SCHEMAS:
        raise InputError(unknown("schema", name, SCHEMAS))
    module, model = SCHEMAS[name.lower()].split(".")
    found = getattr(import_module(f"relevo.schemas.{module}"), model).model_json_schema()
    click.echo(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **found}, indent=2))
