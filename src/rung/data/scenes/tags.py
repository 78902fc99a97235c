"""Classes for whole images, from CVAT's tags and LabelMe's flags."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from rung.data.media.listing import LABEL, Listing
from rung.data.reading import read_table
from rung.data.scenes.cvat import read_cvat
from rung.data.scenes.documents import MAX_FILES, join_documents
from rung.data.scenes.labelme import labelme_files, read_labelme
from rung.data.scenes.layout import FolderLayout
from rung.settings import Reading


def list_tagged(path: Path, reading: Reading) -> Listing | None:
    """List the images of a folder, an archive or an XML file with their tags, if any has one."""
    layout, chosen = FolderLayout.around(path, reading)
    names = [chosen] if chosen else layout.ending(".xml")
    documents = {
        name: document
        for name in (names if len(names) <= MAX_FILES else ())
        if (document := read_cvat(layout.everything[name], reading, False))
        if any(image.marks.tags for image in document.images)
    }
    if documents:
        scenes = join_documents(layout, documents)
    elif not chosen and (files := labelme_files(layout)):
        scenes = read_labelme(layout, files)
    else:
        return None
    tags = [list(dict.fromkeys(image.tags)) for image in scenes.marks]
    if not any(tags):
        return None
    several = (
        any(names[1:] for names in tags) or len({name for names in tags for name in names}) < 2
    )
    cells = tags if several else [names[0] if names else None for names in tags]
    typed = Reading(type={LABEL: "labels" if several else "category"})
    table = read_table(pd.DataFrame({LABEL: cells}), typed, cells=[LABEL])
    return replace(scenes.listing, table=replace(table, source=layout.source, header=()))
