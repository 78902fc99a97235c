"""What a file is, so that a message can name one that rung does not read."""

from pathlib import Path

from rung.core.errors import RungError
from rung.data.trees import File

SIGNATURE_BYTES = 8192
_NOUNS = {"image": "image", "audio": "sound file", "video": "video"}
# Files of data, which the library of signatures does not know.
_BY_SUFFIX = {
    (".npy", ".npz"): "a NumPy file",
    (".h5", ".hdf5", ".nc"): "an HDF5 or NetCDF file",
    (".mat",): "a MATLAB file",
    (".pkl", ".pickle", ".joblib"): "a Python pickle",
    (".pt", ".pth", ".safetensors"): "a file of tensors",
    (".rds", ".rda", ".rdata"): "a file of R objects",
    (".feather", ".arrow"): "an Arrow file",
    (".orc",): "an ORC file",
    (".avro",): "an Avro file",
    (".tfrecord", ".tfrecords"): "a TFRecord file",
    (".mdb", ".accdb", ".duckdb"): "a database",
    (".numbers",): "an Apple Numbers workbook",
    (".spacy",): "a spaCy corpus",
}


def describe_bytes(start: bytes, name: object) -> str | None:
    """What a binary file is, such as "a PNG image", by its name and first bytes. Text has none."""
    import filetype

    suffix = Path(str(name)).suffix.lower()
    if known := next((what for suffixes, what in _BY_SUFFIX.items() if suffix in suffixes), None):
        return known
    kind = filetype.guess(start[:SIGNATURE_BYTES]) if start else None
    # A table whose first column is BMI begins as a bitmap does, but it has no zero bytes.
    if kind is None or not (b"\0" in start or kind.extension in ("pdf", "rtf")):
        return None
    label = kind.extension.upper()
    article = "an" if label.startswith((*"AEIOX", "MP", "M4", "MKV", "RTF", "SQL")) else "a"
    return f"{article} {label} {_NOUNS.get(kind.mime.partition('/')[0], 'file')}"


def describe(file: File) -> str | None:
    """What a binary file is, such as "a PDF file"; ``None`` for text and for unknown kinds."""
    try:
        with file.open("rb") if isinstance(file, Path) else file.open() as stream:
            return describe_bytes(stream.read(SIGNATURE_BYTES), file)
    except OSError:
        return None


def unreadable(file: File, expected: str) -> RungError:
    """The error for a file that cannot be read as ``expected``, such as "an image"."""
    if what := describe(file):
        return RungError(f"{file} is {what}, which rung does not read as {expected}.")
    return RungError(f"{file} is not {expected} in any format that rung reads.")
