"""Files as labelling tools and data hubs write them."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq

LABEL_STUDIO_FORMS = ("json", "json-min", "csv")


def label_studio_task(number, data, *annotations):
    """A task of the full export, with a list of results for each annotation, oldest first."""
    return {
        "id": number,
        "data": data,
        "annotations": [
            {
                "id": 10 * number + place,
                "completed_by": 1 + place,
                "result": results,
                "was_cancelled": False,
                "created_at": f"2024-05-01T09:{place:02}:{number % 60:02}.106488Z",
                "lead_time": 1.5 + number,
            }
            for place, results in enumerate(annotations)
        ],
        "predictions": [],
        "project": 1,
    }


def _flat_row(task, annotation):
    """One choice or text stands bare, and all other results keep their objects."""
    row, controls = task["data"] | {"id": task["id"]}, {}
    for result in annotation.get("result", ()):
        sizes = {key: result[key] for key in ("original_width", "original_height") if key in result}
        value, key = result["value"] | sizes, {"choices": "choices", "textarea": "text"}
        if whole := key.get(result["type"]):
            row[result["from_name"]] = value[whole][0] if len(value[whole]) == 1 else value
        else:
            controls.setdefault(result["from_name"], []).append(value)
    records = {key: annotation.get(key) for key in ("created_at", "updated_at", "lead_time")}
    people = {"annotator": annotation.get("completed_by"), "annotation_id": annotation.get("id")}
    return row | controls | people | records


def label_studio_export(folder, form, tasks):
    """Write ``tasks`` in one of ``LABEL_STUDIO_FORMS``."""
    path = folder / ("project.csv" if form == "csv" else "project.json")
    rows = tasks
    if form != "json":
        rows = [_flat_row(task, one) for task in tasks for one in task["annotations"] or [{}]]
    if form != "csv":
        path.write_text(json.dumps(rows, indent=2))
        return path
    with path.open("w", newline="", encoding="utf-8") as file:
        names = sorted({name for row in rows for name in row})
        writer = csv.DictWriter(file, names, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for row in rows:
            nested = {k: json.dumps(v) for k, v in row.items() if isinstance(v, list | dict)}
            writer.writerow(row | nested)
    return path


def json_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def class_label(names):
    return {"names": list(names), "_type": "ClassLabel"}


def hub_parquet(path, columns, features):
    """A Parquet file with the ``features`` that Hugging Face's datasets keeps in its metadata."""
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns).replace_schema_metadata(metadata), path)
    return path
