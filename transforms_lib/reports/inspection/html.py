"""The page that `inspect --html` writes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from transforms_lib.reports import page
from transforms_lib.reports.inspection import choosing, gallery, ledger
from transforms_lib.reports.inspection.charts import charts
from transforms_lib.reports.inspection.reading import PARALLEL_READS, Inspection, RecordRef

MOST_CLASSES = 2_000
_LARGE_SIDE, _SMALL_SIDE = 640, 320
_MOST_LARGE_PICTURES = 200


def render_page(inspection: Inspection, summary: dict[str, Any]) -> str:
    lines = ledger.first_lines(inspection.path, inspection.manifest)
    notes = ledger.by_written_image(lines)
    shown, noted = choosing.gallery_places(inspection), choosing.noted_places(inspection, notes)
    repeated = [places[0] for places in inspection.repeats[: choosing.REPEATED_IMAGES]]
    side = _LARGE_SIDE if len(shown) <= _MOST_LARGE_PICTURES else _SMALL_SIDE

    def draw(place: RecordRef) -> gallery.Exhibit:
        own = notes.get((place.split, inspection.id_at(place)), [])
        return gallery.exhibit(inspection.datasets[place.split], place.position, own, side)

    places = list({*shown, *noted, *repeated})
    with ThreadPoolExecutor(PARALLEL_READS) as threads:
        exhibits = dict(zip(places, threads.map(draw, places), strict=True))
    classes = sorted(summary["classes"], key=lambda item: -sum(item["counts"].values()))
    return page.render(
        "inspection.html",
        summary=summary,
        name=inspection.path.rpartition("/")[2],
        manifest=inspection.manifest,
        gallery=[exhibits[place] for place in shown],
        noted=[exhibits[place] for place in noted],
        repeats=[(exhibits[place], copies) for place, copies in zip(repeated, summary["repeats"], strict=False)],
        classes=classes[:MOST_CLASSES],
        commonest={name: max(tally.classes.values(), default=0) for name, tally in inspection.tallies.items()},
        charts=charts(inspection.tallies),
        lines=lines,
        lines_of_a_reason=ledger.LINES_OF_A_REASON,
        split_colours={name: page.colour_of(number) for number, name in enumerate(inspection.tallies)},
        colour_of=page.colour_of,
    )
