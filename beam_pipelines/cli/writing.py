"""The commands that write a dataset: convert, export, remove and sample."""

import json
import os

import click

from beam_pipelines.cli import common
from beam_pipelines.cli.common import starting
from transforms_lib.json_values import Json
from transforms_lib.settings.config import Config
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.editing import RemovalSettings
from transforms_lib.settings.export import ExportSettings, SampleSettings

_GROUPS = {
    "The options that matter first": "resize size format holdout dry_run",
    "Choosing images and classes": "split configuration stratify group_by rename classes limit only exclude "
    "min_size min_box max_words drop_empty where dedupe similarity decontaminate",
    "Labels": "update masks reduce_zero_label fields conf crowds keep_unannotated tokenizer vocab min_count",
    "Reading a source": "images source_format columns box_format",
    "Images named by URL": "fetch timeout retries per_host allow_private",
    "A model inside the conversion": "embed embed_size embed_normalize batch_size device decode accelerator",
    "Large images": "tile overlap min_visible",
    "Pixels": "preset bucket_step no_upscale crop align fill round interpolation exact encoding quality "
    "normalize mean std bgr",
    "Untidy images": "max_dropped size_mismatch exif pixel_range background max_pixels trust_images",
}


@click.command(
    "convert",
    cls=common.GroupedCommand,
    groups=_GROUPS,
    others="Running",
    epilog=common.BEAM_EPILOG,
)
@click.argument("paths", nargs=-1, metavar="SOURCE... OUTPUT")
@common.settings_options(Settings)
@common.no_wait_option
@common.json_option
def convert_command(paths: tuple[str, ...], no_wait: bool, as_json: bool, **flags: object) -> None:
    """Convert a dataset to shards for training.

    SOURCE is a dataset's folder, its file of labels or a zip. It may be COCO, Pascal VOC, YOLO, a labelling tool's
    export, a table, class folders, shards and more, and its format is recognised from its files. Several sources are
    merged. OUTPUT is the folder to write.

    \b
      shardwright convert coco out --resize letterbox --size 512 --holdout dev=0.1
    """
    flags = common.given(flags)
    settings, options = Settings.of(**flags), common.pipeline_options()
    config = Config.read(settings.config)
    has_output = len(paths) > 1 or (paths and config.sources)  # a lone path is what the file lacks, or else the output
    source, output = config.completed(*((paths[:-1] or None, paths[-1]) if has_output else (paths or None, None)))
    worker_module = "transforms_lib.conversion." + ("plan.passes" if settings.dry_run else "write.local")
    with starting([*config.pipeline_options, *options], settings.workers, worker_module):
        from beam_pipelines.conversion import convert

        summary = convert(source, output, pipeline_options=options, wait=not no_wait, **flags)
    common.print_result(
        summary, as_json, _print_update if settings.update else _print_plan if settings.dry_run else _print_dataset
    )


def _print_plan(summary: Json) -> None:
    from rich.filesize import decimal

    splits, shards = summary["splits"], summary["shards_planned"]
    rows = ((name, split["read"], split["objects"], shards[name]) for name, split in splits.items())
    common.print_table(("split", "images", "objects", "shards"), rows)
    _print_joined(summary)
    common.print_ledger(summary["ledger"])
    for source, decided in summary["decisions"].items():
        common.say(f"{source or 'The source'} is read with these decisions:", bold=True)
        for question, answer in decided.items():
            common.say(f"  {question.replace('_', ' ')}: {answer if isinstance(answer, str) else json.dumps(answer)}")
    reuse = f", and {summary['shards_reused']:,} shard files would be reused" if "parent" in summary else ""
    size = f"It would take about {decimal(summary['estimated_bytes'])}{reuse}."
    common.say(f"{summary['source_format']} with {summary['classes']:,} classes. {size} Nothing was written.")


def _print_dataset(summary: Json) -> None:
    common.print_splits(summary["splits"])
    if tiled := [split for split in summary["splits"].values() if "source_images" in split]:
        images, objects = (sum(split[f"source_{kind}"] for split in tiled) for kind in ("images", "objects"))
        common.say(f"These are the tiles of {images:,} images, and the parts of their {objects:,} objects.")
    _print_joined(summary)
    common.print_ledger(summary["ledger"])
    common.say(
        f"{summary['shards_written']:,} shards written and {summary['shards_reused']:,} reused: {summary['output']}"
    )


def _print_update(summary: dict[str, object]) -> None:
    verb = "would change" if summary["dry_run"] else "changed"
    common.say(f"Of {summary['images_returned']:,} images that came back, {summary['images_changed']:,} {verb}.")
    if not summary["dry_run"]:
        _print_dataset(summary)


def _print_joined(summary: Json) -> None:
    if joined := summary.get("classes_joined"):
        common.say(f"{len(joined):,} classes were joined:", bold=True)
        for name, members in joined.items():
            common.say(f"  {name}: {', '.join(members)}")


@click.command("export", epilog=common.BEAM_EPILOG)
@click.argument("dataset")
@click.argument("out")
@common.settings_options(ExportSettings)
@common.no_wait_option
@common.json_option
def export_command(dataset: str, out: str, no_wait: bool, as_json: bool, **flags: object) -> None:
    """Write a converted dataset as COCO, YOLO, Pascal VOC, DOTA or folders, or for CVAT or Label Studio.

    OUT must be a new or empty folder. Warnings count the labels that the layout can't hold.
    """
    flags = common.given(flags)
    settings, options = ExportSettings.of(**flags), common.pipeline_options()
    with starting(options, settings.workers, "transforms_lib.export.write"):
        from beam_pipelines.export import export

        summary = export(dataset, out, pipeline_options=options, wait=not no_wait, **flags)
    common.print_result(summary, as_json, _print_export)


def _print_export(summary: Json) -> None:
    common.print_splits(summary["splits"], "images", "objects")
    common.say(f"Exported as {summary['to']}: {summary['output']}")


@click.command("remove")
@click.argument("datasets", nargs=-1, required=True, metavar="DATASET...")
@common.settings_options(RemovalSettings)
@common.json_option
def remove_command(datasets: tuple[str, ...], as_json: bool, **flags: object) -> None:
    """Take pictures out of finished datasets, for good.

    A DATASET may be a folder of datasets. A picture's copies go with it, as do the words that only it used. Runs that
    reuse or overwrite these datasets keep it out, under any name.
    """
    from transforms_lib.editing.removal import remove

    common.print_result(remove(datasets, **common.given(flags)), as_json, _print_removal)


def _print_removal(summary: Json) -> None:
    for path, result in summary["datasets"].items():
        pictures, copies, words = len(result["removed"]), len(result["copies"]), result["words_removed"]
        counts = f"{pictures:,} pictures, {copies:,} copies and {words:,} words"
        common.say(f"{'Would remove' if summary['dry_run'] else 'Removed'} {counts} from {path}", bold=True)
        for image in result["copies"]:
            common.say(f"  {image} is a copy")
    common.say("This does not reach:", bold=True)
    for place in summary["not_reached"]:
        common.say(f"  {place}")


def sample(folder: str | os.PathLike[str], **settings: object) -> Json:
    """Draw a small dataset in `folder`, and return what `shardwright sample --json` prints."""
    from transforms_lib.export.drawn_sample import draw_sample

    return draw_sample(folder, **settings)


@click.command("sample")
@click.argument("folder", metavar="DIR")
@common.settings_options(SampleSettings)
@common.json_option
def sample_command(folder: str, as_json: bool, **flags: object) -> None:
    """Draw a small dataset of coloured shapes in DIR, to try things on."""
    drawn = sample(folder, **common.given(flags))
    if as_json:
        common.print_json(drawn)
    else:
        common.say(f"Drew {drawn['images']} images with {drawn['objects']} objects in {drawn['path']}")
