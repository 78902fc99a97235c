"""How files are read, and how large they may be."""

from typing import Literal

from rung.settings.recipe import Count, Frozen, Names, about

Kind = Literal["number", "category", "date", "text", "id", "labels"]


class Reading(Frozen):
    """Reading files"""

    type: dict[str, Kind] = about(
        {}, "COL=KIND: a column's type, one of number, category, date, text, id or labels."
    )
    na_values: Literal["auto"] | Names | dict[str, Names] = about(
        "auto",
        "The cells that stand for a missing value: a list, or `{COL=[...]}`. `auto` finds codes "
        "such as -999, and takes a bare `NA` in a target for a missing label.",
    )
    encoding: str | None = about(None, "A text file's encoding, such as cp1252 or gbk.")
    separator: str | None = about(None, "The character between a text table's cells.")
    header: bool | None = about(None, "Whether the table has a header row.")
    decimal: Literal[".", ","] | None = about(None, "The decimal mark, where `1,234` is unclear.")
    day_first: bool | None = about(None, "Whether `01/02/2024` is the first of February.")
    unescape: bool = about(
        True, "In CSV, take off the apostrophe that keeps a spreadsheet from evaluating `=1+1`."
    )
    sheet: str | None = about(
        None, "The sheet of a workbook, or `*` for all that have the same columns."
    )
    image_column: str | None = about(None, "The column of a table that names its image files.")
    audio_column: str | None = about(None, "The column of a table that names its sound files.")
    name_pattern: str | None = about(
        None, "Columns that the names of files hold, as in `{label}_{speaker}_{take}`."
    )
    voc_origin: Literal[0, 1] = about(
        1, "The first pixel in Pascal VOC's boxes. With 0, their sides are taken as they stand."
    )
    frame_stride: Count = about(1, "Predict for every so many frames of a video or an animation.")
    text_column: str | None = about(None, "The column of a table that holds the texts.")
    items: Literal["running", "lines", "tunes"] | None = about(
        None, "What a language model's file holds: `running` text, `lines` or ABC `tunes`."
    )
    max_columns: Count = about(10_000, "The most columns in a table.")
    max_classes: Count = about(2_000, "The most classes in a target.")
    max_pixels: Count = about(100_000_000, "The most pixels in one image.")
    max_minutes: Count = about(240, "The most minutes of sound in one file.")
    max_archive_mb: Count = about(20_000, "The most megabytes that an archive may unpack to.")
