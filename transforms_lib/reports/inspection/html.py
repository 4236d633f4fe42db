"""The page that `inspect --html` writes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from transforms_lib.reports import page
from transforms_lib.reports.inspection import choosing, gallery, ledger
from transforms_lib.reports.inspection.charts import charts
from transforms_lib.reports.inspection.reading import PARALLEL_READS, Inspection

MOST_CLASSES = 2_000


def render_page(inspection: Inspection, summary: dict[str, Any]) -> str:
    lines = ledger.first_lines(inspection.path, inspection.manifest)
    varied, noted = choosing.varied_places(inspection), choosing.noted_places(inspection, lines)
    repeated = [places[0] for places in inspection.repeats[: choosing.REPEATED_IMAGES]]
    places = list({*varied, *noted, *repeated})
    with ThreadPoolExecutor(PARALLEL_READS) as threads:
        drawn = threads.map(lambda place: gallery.exhibit(inspection.datasets[place.split], place.position), places)
        exhibits = dict(zip(places, drawn, strict=True))
    classes = sorted(summary["classes"], key=lambda item: -sum(item["counts"].values()))
    return page.render(
        "inspection.html",
        summary=summary,
        name=inspection.path.rpartition("/")[2],
        manifest=inspection.manifest,
        gallery=[exhibits[place] for place in varied],
        noted=[(exhibits[place], notes) for place, notes in noted.items()],
        repeats=[(exhibits[place], copies) for place, copies in zip(repeated, summary["repeats"], strict=False)],
        classes=classes[:MOST_CLASSES],
        commonest={name: max(tally.classes.values(), default=0) for name, tally in inspection.tallies.items()},
        charts=charts(inspection.tallies),
        lines=lines,
        lines_of_a_reason=ledger.LINES_OF_A_REASON,
        split_colours={name: page.colour_of(number) for number, name in enumerate(inspection.tallies)},
        colour_of=page.colour_of,
    )
