"""Images with no labels."""

from collections.abc import Iterator

from transforms_lib.records import Sample
from transforms_lib.sources.bases.source import Evidence, Source, Strength
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, Listing, Listings, is_documentation
from transforms_lib.sources.files.overview import Overview


class UnlabelledImages(Source):
    title = "images without labels"

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        """Only where no other file could be a label."""
        images = overview.examples(*IMAGE_EXTENSIONS)
        others = [group for (_, suffix), group in overview.groups.items() if suffix not in IMAGE_EXTENSIONS]
        documents = sum(is_documentation(part.name) for group in others for part in group.largest)
        if images and not overview.origin.only and documents == sum(group.files for group in others):
            return Evidence(images[0].name, Strength.HINT)
        return None

    def unclaimed(self, images: Listing, listings: Listings) -> Iterator[Sample]:
        for name, file in images.items():
            split = self.image_folders.split_of(name) or "train"
            yield self.sample_of(split, name, file)
