"""The settings of a conversion."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.settings import parsers
from transforms_lib.settings.config import Config
from transforms_lib.settings.options import (
    MAX_SIDE,
    Effect,
    choice,
    integer,
    number,
    option,
    options_of,
    parse_values,
    path,
    size,
    switch,
    text,
)
from transforms_lib.settings.parsers import NLTK
from transforms_lib.settings.registry import SOURCES, source_name

ENCODINGS = ("jpeg", "png", "raw", "float16", "float32")
MOST_TILED_PIXELS = 500_000_000  # the default of --max-pixels, with --tile
_LONGEST_JPEG_SIDE = 65_500
_FLOAT_BYTES = {"float16": 6, "float32": 12}  # for each pixel
_MOST_FLOAT_BYTES = 1 << 30  # for one image, which a worker holds several times over


class FormatEntry(NamedTuple):
    location: str  # of its class, by name, so that `--help` loads no format and a run only those that it writes
    encodings: tuple[str, ...] = ENCODINGS


# A dataset is read from the first of these that it has. The last holds boxes in only 32 bits.
FORMATS = {
    "webdataset": FormatEntry("transforms_lib.dataset.formats.webdataset:WebDataset"),
    "parquet": FormatEntry("transforms_lib.dataset.formats.parquet:Parquet", ("jpeg", "png")),
    "tfrecord": FormatEntry("transforms_lib.dataset.formats.tfrecord:TFRecord"),
}
DECODES = ("auto", "cpu", "gpu")
BOX_FORMATS = ("xywh", "xyxy", "cxcywh")
RESIZES = ("stretch", "letterbox", "longest", "shortest", "bucket")
INTERPOLATIONS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
PRESETS: dict[str, Json] = {
    "captions": {"resize": "stretch", "size": 256, "normalize": "imagenet"},
    "voc": {"resize": "letterbox", "size": 512, "drop_empty": True, "classes": "voc", "normalize": "imagenet"},
    "vgg": {"resize": "stretch", "size": 256, "crop": 224, "normalize": "vgg"},
}
_OWN_NORMALIZATION = ("mean", "std", "bgr")
# Any other setting is stated only where it is not at its default, so that a new one makes no stored shard stale.
_FORMAT_1 = frozenset(
    """format split holdout images source_format resize size align fill round crop interpolation encoding quality
    normalize mean std bgr preset classes masks drop_empty keep_unannotated vocab min_count shards seed exif
    size_mismatch max_pixels exact trust_images""".split()  # noqa: SIM905
)


def _one_of(default: str | None, names: tuple[str, ...], help: str, effect: Effect = "records") -> Any:
    return option(default, choice(*names), help, "|".join(names), effect=effect)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Build one with `Settings.of(...)`, which checks the values and applies `preset` and `config`."""

    format: tuple[str, ...] = option(
        ("tfrecord", "webdataset"),
        choice(*FORMATS),
        "The format of the shards. Repeatable. Default: tfrecord and webdataset.",
        "|".join(FORMATS),
        repeatable=True,
    )
    split: tuple[str, ...] = option(
        (), text, "Convert only this split. Repeatable. Default: every split.", "NAME", effect="plan", repeatable=True
    )
    holdout: tuple[tuple[str, float], ...] = option(
        (),
        parsers.holdout,
        "Move a fraction of the training images to a new split, as in val=0.2. Repeatable.",
        "NAME=FRACTION",
        effect="plan",
        repeatable=True,
    )
    stratify: bool = option(False, switch, "Make --holdout take the same fraction of every class.", effect="plan")
    group_by: str | None = option(
        None,
        parsers.group_by,
        "Keep on one side of --holdout the images that share this field, or this expression's first group.",
        "FIELD|REGEX",
        effect="plan",
    )
    images: str | None = option(
        None, path, "The folder of the images. Default: searched for in the source.", "DIR", effect="path"
    )
    source_format: str | None = option(
        None,
        source_name,
        "The format of the source. Default: recognised from its files.",
        "|".join(SOURCES),
        effect="path",
    )
    fetch: bool = option(False, switch, "Download the images that a table names by URL.", effect="path")
    timeout: float = option(
        10.0, number(0.001), "The seconds that one download may take. Default: 10.", "S", effect="run"
    )
    retries: int = option(
        2, integer(0, 100), "How often a download whose failure may pass is tried again. Default: 2.", "N", effect="run"
    )
    per_host: int | None = option(
        None,
        integer(1),
        "The most downloads at a time from one host to a machine. Default: 256.",
        "N",
        effect="run",
    )
    allow_private: bool = option(
        False, switch, "Also fetch from loopback, private and link-local addresses.", effect="run"
    )
    columns: tuple[tuple[str, str], ...] = option(
        (),
        parsers.columns,
        "Say which column of a table is which, as in image=path,caption=text. Default: recognised by name.",
        "ROLE=NAME,...",
        effect="path",
    )
    box_format: str | None = _one_of(
        None, BOX_FORMATS, "The meaning of a bbox's four numbers. Default: as the boxes tell, or else xywh.", "path"
    )
    crowds: str | None = _one_of(
        None, ("keep", "objects"), "Keep the crowd marks however many there are, or clear them.", "plan"
    )
    reduce_zero_label: bool = option(
        False, switch, "In class masks, make 0 the void and lower every other class by one, as ADE20K needs."
    )
    configuration: str | None = option(
        None,
        text,
        "Which configuration of a Hugging Face dataset to read. Default: its default one.",
        "NAME",
        effect="plan",
    )
    conf: float | None = option(
        None, number(0, 1), "Take a model's detections for labels, if they score P or more.", "P", effect="plan"
    )
    resize: str | None = _one_of(
        None,
        RESIZES,
        "Stretch to --size, fit inside it and pad, scale the longest or shortest side to it, or scale and crop to "
        "the nearest aspect ratio of about as many pixels. Default: no resize.",
    )
    size: tuple[int, int] | None = option(
        None, size, "The size for --resize, in pixels: one number, or width x height.", "N|WxH"
    )
    bucket_step: int = option(
        64, integer(1, MAX_SIDE), "With --resize bucket, both sides are multiples of N. Default: 64.", "N"
    )
    align: str = _one_of(
        "top-left", ("top-left", "center"), "Where a letterboxed image sits in its padding. Default: top-left."
    )
    fill: float = option(127.5, number(0, 255), "The grey level of the padding, from 0 to 255. Default: 127.5.", "V")
    round: str = _one_of("floor", ("floor", "nearest"), "How a scaled side is rounded to whole pixels. Default: floor.")
    crop: int | None = option(None, integer(1, MAX_SIDE), "Crop the centre N x N pixels, after any resize.", "N")
    tile: int | None = option(
        None, integer(16, MAX_SIDE), "Cut each image into tiles of N x N pixels, before any resize.", "N"
    )
    overlap: float = option(0.2, number(0, 0.9), "The share of its side by which a tile overlaps. Default: 0.2.", "F")
    min_visible: float = option(
        0.1, number(0, 1), "A tile holds an object if it shows this share of it or more. Default: 0.1.", "F"
    )
    no_upscale: bool = option(
        False, switch, "Never enlarge an image. With stretch and letterbox, a small image is padded."
    )
    interpolation: str = _one_of(
        "bilinear", INTERPOLATIONS, "The resampling filter, as Pillow names it. Default: bilinear."
    )
    encoding: str = _one_of("jpeg", ENCODINGS, "How the pixels are stored. Default: jpeg.")
    quality: int = option(95, integer(1, 100), "The JPEG quality, from 1 to 100. Default: 95.", "Q")
    normalize: str | None = _one_of(
        None,
        ("imagenet", "vgg"),
        "The normalisation. Float encodings are stored normalised; for the others, the loaders apply it.",
    )
    mean: tuple[float, ...] | None = option(
        None, parsers.channels, "The mean to subtract from each channel, on the 0-1 scale.", "A,B,C"
    )
    std: tuple[float, ...] | None = option(
        None, parsers.channels, "The standard deviation to divide each channel by, on the 0-1 scale.", "A,B,C"
    )
    bgr: bool = option(False, switch, "Put the channels in BGR order, before --mean and --std are applied.")
    preset: str | None = _one_of(
        None, tuple(PRESETS), "Start from a named group of settings, which other flags override.", "path"
    )
    classes: str | None = option(
        None,
        parsers.classes,
        "Keep only the classes in this list of names, label map, YOLO YAML or manifest.json. Default: every class.",
        "FILE|voc",
        effect="path",
    )
    rename: tuple[tuple[str, str], ...] = option(
        (),
        parsers.rename,
        "Rename a class. Classes that get the same name become one. Repeatable.",
        "OLD=NEW",
        effect="plan",
        repeatable=True,
    )
    limit: str | None = option(
        None,
        parsers.count_or_share(1),
        "Keep only this number or percentage of each split's images.",
        "N|P%",
        effect="plan",
    )
    only: str | None = option(
        None, path, "Keep only the images whose ids this file lists, one on each line.", "FILE", effect="path"
    )
    exclude: str | None = option(
        None, path, "Leave out the images whose ids this file lists, one on each line.", "FILE", effect="path"
    )
    min_size: int | None = option(
        None,
        integer(1),
        "Leave out images whose shorter side is under N pixels, before any resize.",
        "N",
        effect="plan",
    )
    min_box: float | None = option(
        None, number(0), "Leave out boxes whose shorter side is under N pixels, after any resize.", "N"
    )
    max_words: int | None = option(None, integer(1), "Leave out captions of more than N words.", "N", effect="plan")
    where: str | None = option(
        None,
        text,
        "Keep only the images that meet this condition of SQL, on any column of the source or any computed field.",
        "EXPRESSION",
        effect="plan",
    )
    dedupe: str | None = _one_of(
        None,
        ("exact", "near", "embedding"),
        "Remove identical files, with near also resized and recompressed copies, or all that --embed finds alike.",
        "plan",
    )
    similarity: float = option(
        0.9,
        number(0.5, 1),
        "With --dedupe embedding, the least cosine of two copies. Default: 0.9.",
        "S",
        effect="plan",
    )
    decontaminate: str | None = option(
        None,
        path,
        "Leave out training images that are copies of an image in SOURCE, by the method of --dedupe, or else near.",
        "SOURCE",
        effect="path",
    )
    embed: str | None = option(
        None,
        text,
        "Store each image's vector by this model as the field embedding: hf:NAME, FILE.onnx, FILE.pt2 or module:name.",
        "MODEL",
        effect="path",
    )
    embed_size: int | None = option(
        None,
        integer(1, MAX_SIDE),
        "Give that model the centre of each image at N x N pixels. Default: the model's own size, or 224.",
        "N",
        effect="plan",
    )
    embed_normalize: str | None = _one_of(
        None, ("imagenet", "vgg"), "The normalisation that the model expects. Default: RGB from 0 to 1.", "plan"
    )
    batch_size: int = option(
        16, integer(1, 65_536), "The number of images in a batch for the model. Default: 16.", "N", effect="run"
    )
    device: str | None = option(
        None,
        parsers.device,
        "The device that runs the model. Default: cuda if there is a GPU.",
        "cpu|cuda|cuda:N",
        effect="run",
    )
    decode: str = _one_of(
        "auto",
        DECODES,
        "Where JPEG files are decoded for --embed: auto means the CPU. Default: auto.",
        "run",
    )
    accelerator: str = option(
        "type:nvidia-l4;count:1;install-nvidia-driver:latest",
        text,
        "The GPU to ask a cluster for, as a Beam resource hint. Default: one NVIDIA L4.",
        "HINT",
        effect="run",
    )
    masks: bool | None = option(
        None, switch, "Store instance masks and class masks. Default: where they are the label."
    )
    fields: tuple[str, ...] = option(
        (),
        parsers.names,
        "Also store these extra attributes of the source's images and objects.",
        "A,B|all",
        effect="plan",
    )
    drop_empty: bool = option(False, switch, "Leave out images that have no objects.")
    keep_unannotated: bool = option(
        False, switch, "Keep images that have no label file, as images with no objects.", effect="plan"
    )
    tokenizer: str = option(
        NLTK,
        parsers.tokenizer,
        "The tokenizer for captions: a Hugging Face model's name, or a tokenizer.json. Default: nltk.",
        "NAME|FILE",
        effect="path",
    )
    vocab: str | None = option(
        None,
        path,
        "Give words the ids that they have in this vocab.json. Default: a new vocabulary.",
        "FILE",
        effect="path",
    )
    min_count: int = option(
        1, integer(1), "Replace words that occur fewer than N times with <unk>. Default: 1.", "N", effect="plan"
    )
    shards: int | None = option(
        None,
        integer(1, 99_999),
        "The number of shards for each split. Default: enough for 100-200 MB each.",
        "N",
        effect="plan",
    )
    seed: int = option(0, integer(), "The seed that shuffles the records. Default: 0.", "N", effect="plan")
    workers: int | None = option(
        None, integer(1, 1024), "The number of local worker processes. Default: one for each core.", "N", effect="run"
    )
    max_dropped: str | None = option(
        None,
        parsers.count_or_share(0),
        "Fail if more images are unusable. Default: 10 or 1% besides failed downloads, and at most half a split.",
        "N|P%",
        effect="run",
    )
    exif: str = _one_of(
        "apply",
        ("apply", "ignore", "force"),
        "Whether to rotate by the EXIF tag when the labels' size doesn't tell. force always rotates. Default: apply.",
    )
    pixel_range: tuple[float, float] | None = option(
        None,
        parsers.pixel_range,
        "The values of black and white in images of more than 8 bits. Default: as the images tell.",
        "LOW,HIGH",
    )
    background: int | str | None = option(
        None,
        parsers.background,
        "Lay transparent images on this grey level, or with none drop their alpha. Default: white, if they show on it.",
        "V|none",
    )
    size_mismatch: str = _one_of(
        "drop",
        ("drop", "rescale", "keep"),
        "When the labels state the wrong image size: drop the image, or rescale or keep its boxes. Default: drop.",
    )
    max_pixels: int = option(
        200_000_000,
        integer(1),
        "Drop images of more pixels than this, unopened. --tile raises it to 500 million. Default: 200,000,000.",
        "N",
    )
    exact: bool = option(False, switch, "Resize exactly as Pillow does even for the jpeg encoding, which is slower.")
    trust_images: bool = option(
        False, switch, "Do not decode an image that is copied unchanged. This is faster, but may miss a damaged file."
    )
    reuse: str | None = option(
        None,
        path,
        "Take unchanged shards from this earlier dataset, or from the newest dataset in this folder.",
        "OLD",
        effect="run",
    )
    update: str | None = option(
        None,
        path,
        "Give the images of SOURCE, a converted dataset, the labels that they have in this labelling tool's export.",
        "FIXES",
        effect="run",
    )
    overwrite: bool = option(
        False, switch, "Replace the dataset in OUTPUT, once the new one is complete.", effect="run"
    )
    rewrite: bool = option(False, switch, "Write every shard again, even one that could be kept.", effect="run")
    dry_run: bool = option(
        False, switch, "Show what would be written and how large it would be, but write nothing.", effect="run"
    )
    config: str | None = option(
        None,
        path,
        "Read settings, and optionally the sources and output, from this file. Flags override it.",
        "FILE.toml",
        effect="run",
    )

    @classmethod
    def of(cls, **given: object) -> "Settings":
        flags = parse_values(cls, given)
        from_file = _read_config(flags["config"]) if "config" in flags else {}
        preset = parse_values(cls, PRESETS.get((from_file | flags).get("preset", ""), {}))
        values = _override(_override(preset, from_file), flags)
        if values.get("tile"):
            values.setdefault("max_pixels", MOST_TILED_PIXELS)
        return cls(**values)

    @classmethod
    def from_recorded(cls, values: Mapping[str, object]) -> "Settings":
        """The reverse of `recorded`. The values are not checked again, as a release has accepted them."""
        settings = object.__new__(cls)  # whose defaults are the class's own attributes
        vars(settings).update({name: _as_tuples(value) for name, value in values.items()})
        return settings

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", tuple(sorted(self.format)))
        if not self.format:
            raise InputError(f"--format names no format. Give {' or '.join(FORMATS)}.")
        for name in self.format:
            if self.encoding not in FORMATS[name].encodings:
                raise InputError(
                    f"--format {name} can't hold --encoding {self.encoding}. "
                    f"Give {' or '.join(FORMATS[name].encodings)}, or another format."
                )
        if self.resize and not self.size:
            raise InputError(f"--resize {self.resize} needs a size. Add --size N or --size WxH.")
        if self.size and not self.resize:
            raise InputError(f"--size does not say how to resize. Add --resize {'|'.join(RESIZES)}.")
        fixed = (self.crop, self.crop) if self.crop else self.size if self.resize in ("stretch", "letterbox") else None
        if excess := fixed and self.excess(fixed):
            raise InputError(f"With this {'--crop' if self.crop else '--size'}, every image {excess}.")
        self._check_buckets()
        if not self.tile and (self.overlap, self.min_visible) != (Settings.overlap, Settings.min_visible):
            raise InputError("--overlap and --min-visible have no effect without --tile. Add it, or leave them out.")
        if self.tile and self.crop:
            raise InputError("--crop would cut off a part of every tile. Leave it out, or make --tile smaller.")
        if self.tile and fixed and self._pads(self.tile, fixed):
            raise InputError("This --size would pad every tile. Give a square one, and leave out --no-upscale.")
        if self.normalize and any(getattr(self, name) for name in _OWN_NORMALIZATION):
            raise InputError("--normalize already sets the mean, std and order. Give it, or --mean, --std, --bgr.")
        if self.std and 0 in self.std:
            raise InputError("--std has a zero, which nothing can be divided by. Give positive numbers.")
        if self.tokenizer != NLTK and (self.vocab or self.min_count > 1):
            raise InputError("--tokenizer has its own vocabulary. Leave out --vocab and --min-count.")
        object.__setattr__(self, "rename", tuple(sorted(self.rename)))
        if twice := [one for (one, _), (other, _) in itertools.pairwise(self.rename) if one == other]:
            raise InputError(f"--rename gives {twice[0]!r} two new names. Give it one.")
        if self.similarity != Settings.similarity and self.dedupe != "embedding":
            raise InputError("--similarity has no effect without --dedupe embedding. Add it, or leave that out.")
        if (self.embed_size or self.embed_normalize) and not self.embed:
            raise InputError("--embed-size and --embed-normalize have no effect without --embed MODEL. Add it.")
        if self.stratify and not self.holdout:
            raise InputError("--stratify has no split to fill. Add one, as in --holdout val=0.2.")
        if self.group_by and not self.holdout:
            raise InputError("--group-by has no split to fill. Add one, as in --holdout val=0.2.")
        if len(dict(self.holdout)) < len(self.holdout):
            raise InputError("--holdout names one split twice. Give each name once.")
        if sum(fraction for _, fraction in self.holdout) >= 1:
            raise InputError("The --holdout fractions leave nothing to train on. Keep their sum under 1.")

    def _check_buckets(self) -> None:
        if self.resize != "bucket" or not self.size:
            if self.bucket_step != Settings.bucket_step:
                raise InputError("--bucket-step has no effect without --resize bucket. Add it, or leave that out.")
        elif self.crop or self.tile:
            raise InputError("--crop and --tile give squares, which need no buckets. Give another --resize, or none.")
        elif self.size[0] * self.size[1] < self.bucket_step**2:
            raise InputError(f"No side of this --size reaches --bucket-step {self.bucket_step}. Give a smaller step.")

    def _pads(self, side: int, size: tuple[int, int]) -> bool:
        return (self.no_upscale and side < max(size)) or (self.resize == "letterbox" and size[0] != size[1])

    def excess(self, stored: tuple[int, int]) -> str | None:
        """Why no image of this width and height can be stored, if that is so."""
        pixels, size = stored[0] * stored[1], f"comes to {stored[0]}x{stored[1]}"
        if pixels > self.max_pixels:
            return f"{size}, over the {self.max_pixels:,} pixels of --max-pixels; make it smaller, or raise that"
        if self.encoding == "jpeg" and max(stored) > _LONGEST_JPEG_SIDE:
            return f"{size}, and a JPEG's side is at most {_LONGEST_JPEG_SIDE:,}; use --encoding png, or --resize"
        if pixels * _FLOAT_BYTES.get(self.encoding, 0) > _MOST_FLOAT_BYTES:
            return (
                f"{size}, which in {self.encoding} is over the limit of 1 GiB; make it smaller, or use --encoding raw"
            )
        return None

    def values(self, *effects: Effect) -> Json:
        """The settings that have one of these effects, as manifests and fingerprints state them."""
        values = {name: getattr(self, name) for name, item in options_of(self).items() if item.effect in effects}
        values |= {"masks": bool(self.masks)} if "masks" in values else {}  # `Decisions` has what the default came to
        return {name: value for name, value in values.items() if name in _FORMAT_1 or value != getattr(Settings, name)}

    def recorded(self) -> Json:
        """Those that a manifest has."""
        return self.values("records", "plan", "path")

    @property
    def group_field(self) -> str | None:
        """`group_by`, unless it is a regular expression."""
        return None if not self.group_by or "(" in self.group_by else self.group_by

    def drops_allowed(self, images_read: int) -> float:
        if self.max_dropped is None:
            return max(10, images_read / 100)
        if self.max_dropped.endswith("%"):
            return images_read * float(self.max_dropped[:-1]) / 100
        return int(self.max_dropped)


def _as_tuples(value: object) -> object:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _override(lower: dict[str, object], upper: dict[str, object]) -> Json:
    """A named normalisation and a spelled-out one replace each other, instead of clashing."""
    replaced = set(_OWN_NORMALIZATION) if "normalize" in upper else set()
    if any(upper.get(name) for name in _OWN_NORMALIZATION):
        replaced.add("normalize")
    return {name: value for name, value in lower.items() if name not in replaced} | upper


def _read_config(file: str) -> Json:
    given = Config.read(file).settings
    try:
        return parse_values(Settings, given)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
