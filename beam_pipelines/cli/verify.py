import click

from beam_pipelines.cli import common


@click.command("verify")
@click.argument("dataset")
@common.json_option
def command(dataset: str, as_json: bool) -> None:
    """Check every file of a converted dataset against its manifest."""
    from transforms_lib.dataset.verify import verify

    result = verify(dataset)
    if as_json:
        common.print_json(result)
    elif result["ok"]:
        common.say(f"All {result['files']:,} files are whole, with {result['records']:,} records.")
    else:
        for problem in result["problems"]:
            common.say(f"{problem['problem']}: {problem['path']} ({problem['detail']})")
        common.say("To mend it, delete these files and run the same `shardwright convert` again.")
    if not result["ok"]:
        raise click.exceptions.Exit(1)
