"""The page that `inspect --html` writes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from transforms_lib.reports import page
from transforms_lib.reports.inspection import choosing, gallery, ledger
from transforms_lib.reports.inspection.charts import charts
from transforms_lib.reports.inspection.survey import PARALLEL_READS, Survey

MOST_CLASSES = 2_000


def render_page(survey: Survey, summary: dict[str, Any]) -> str:
    lines = ledger.first_lines(survey.path, survey.manifest)
    varied, noted = choosing.varied_places(survey), choosing.noted_places(survey, lines)
    repeated = [places[0] for places in survey.repeats[: choosing.REPEATED_IMAGES]]
    places = list({*varied, *noted, *repeated})
    with ThreadPoolExecutor(PARALLEL_READS) as threads:
        drawn = threads.map(lambda place: gallery.exhibit(survey.datasets[place.split], place.position), places)
        exhibits = dict(zip(places, drawn, strict=True))
    classes = sorted(summary["classes"], key=lambda item: -sum(item["counts"].values()))
    return page.render(
        "inspection.html",
        summary=summary,
        name=survey.path.rpartition("/")[2],
        manifest=survey.manifest,
        gallery=[exhibits[place] for place in varied],
        noted=[(exhibits[place], notes) for place, notes in noted.items()],
        repeats=[(exhibits[place], copies) for place, copies in zip(repeated, summary["repeats"], strict=False)],
        classes=classes[:MOST_CLASSES],
        commonest={name: max(tally.classes.values(), default=0) for name, tally in survey.tallies.items()},
        charts=charts(survey.tallies),
        lines=lines,
        lines_of_a_reason=ledger.LINES_OF_A_REASON,
        split_colours={name: page.colour_of(number) for number, name in enumerate(survey.tallies)},
        colour_of=page.colour_of,
    )
