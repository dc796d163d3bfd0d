"""The commands that show and test rewriting."""

from pathlib import Path

import click

from graphlang.api import IMPORTERS, Origin
from graphlang.cli.options import main, rule_files, rules_option, sampling_options, until_option, with_origin
from graphlang.errors import GraphError, annotate
from graphlang.files import read_source


def _passes() -> list[str]:
    from graphlang.rewriting.passes import PASSES

    return list(PASSES)


@main.command()
@with_origin
@until_option("passes", _passes, help="Stop after this pass: rules, algebra, expand, lower or simplify.")
@click.option("--trace", is_flag=True, help="Show each step as a diff, before the result.")
@click.option("--verify", is_flag=True, help="Evaluate after each step, and name the first that changes the result.")
@sampling_options("--verify")
def rewrite(origin: Origin, until: str | None, trace: bool, verify: bool, dims: dict[str, int], seed: int) -> None:
    """Print the rewritten graph, which is what runs."""
    from graphlang.rewriting.driver import Trace
    from graphlang.rewriting.passes import run_passes
    from graphlang.rewriting.trace import show_steps

    if dims and not verify:
        raise click.UsageError("--dim gives a size for --verify")
    graph, steps = origin.build(), Trace()
    rewritten = run_passes(graph, until, steps)
    for line in show_steps(graph, steps) if trace else ():
        click.secho(line, fg={"-": "red", "+": "green"}.get(line[:1]), bold=line[:1] not in "-+ ")
    for name, (reason, span) in steps.unfired.items():
        click.echo(annotate(f"note: rule {name} never fired: {reason}", span), err=True)
    if verify:
        from graphlang.verify.steps import verify_steps

        verify_steps(graph, steps, until, dims, seed)
        click.echo(f"verified: none of the {len(steps.steps)} steps changes the result", err=True)
    click.echo(str(rewritten), nl=False)


@main.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(), metavar="FILE...", shell_complete=rule_files)
@rules_option
@click.option("--finite", is_flag=True, help="Overlook NaN, infinities and the sign of zero.")
def verify(files: tuple[str, ...], rules: tuple[str, ...], finite: bool) -> None:
    """Test each rule on many dtypes, shapes and values, and print a counterexample if it changes a result."""
    from graphlang.frontend import Module
    from graphlang.rewriting.written import read_rules
    from graphlang.verify.rules import verify as verify_rule

    files += rules
    sources = (file for file in files if Path(file).suffix.lower() not in IMPORTERS)  # a model has no rules
    patterns, failed = read_rules(Module(read_source(file)) for file in sources), []
    if not patterns:
        raise GraphError(f"there is no rule in {', '.join(files)}")
    for pattern in patterns:
        verdict = verify_rule(pattern, finite)
        if verdict.problem:
            failed.append(pattern.name)
            click.secho(f"FAILED {pattern.name} ({pattern.span})", fg="red", bold=True)
            click.echo("".join(f"  {line}\n" for line in verdict.problem), nl=False)
        else:
            click.echo(f"{click.style('ok', fg='green')}     {pattern.name} ({verdict.instances} instances)")
            if verdict.unfit:
                reason = min(verdict.unfit, key=len)
                click.echo(f"  it would not fire on {len(verdict.unfit)} more; on one, {reason}")
    if failed:
        raise GraphError(f"{len(failed)} of {len(patterns)} rules failed: {', '.join(failed)}")
