import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from rung.core.errors import RungError
from rung.serving.batching import Batcher
from rung.serving.service import Service
from rung.settings.serving import Serving
from tests.serving.calling import assert_same, shoppers


def at_once(run, requests):
    """Each request's answer or fault, and the sizes of the batches."""
    service, sizes = Service([run._served({})], Serving()), []
    service.on_batch = sizes.append

    async def asked():
        each = (service.predict(inputs, None, 100) for inputs in requests)
        return await asyncio.gather(*each, return_exceptions=True)

    try:
        return asyncio.run(asked()), sizes
    finally:
        service.close()


@pytest.mark.parametrize("threaded", [False, True])
def test_batches_keep_their_order_their_limit_and_each_fault_to_itself(threaded):
    batches = []

    def work(items):
        batches.append(items)
        if 9 in items:
            raise OSError("all of this batch")
        return [ValueError(item) if item == 2 else -item for item in items]

    async def asked(executor):
        batcher = Batcher(work, 6, executor)
        futures = [batcher.submit(size, size) for size in (1, 2, 3, 9, 1, 4)]
        futures.pop(4).cancel()
        return [*await asyncio.gather(*futures, return_exceptions=True), await batcher.submit(5, 5)]

    with ThreadPoolExecutor(1) as executor:
        found = asyncio.run(asked(executor if threaded else None))
    assert batches == [[1, 2, 3], [9], [1, 4], [5]]
    assert [one if isinstance(one, int) else type(one) for one in found] == [
        -1,
        ValueError,
        -3,
        OSError,
        -4,
        -5,
    ]


def test_rows_that_arrive_together_are_one_batch(table):
    rows, _ = shoppers(100)
    found, sizes = at_once(table, [[row] for row in rows])
    assert sizes == [64, 36]
    assert_same([one["predictions"][0] for one in found], table.predict(rows))
    assert len({one["predictions"][0]["id"] for one in found}) == 100


def test_a_broken_image_does_not_fail_its_batch_mates(images, pictures):
    good = [path.read_bytes() for path in pictures[::20]]
    cut = good[0][:60]
    found, sizes = at_once(images, [[good[0]], [cut], [good[1], b"no image", good[2]]])
    assert sizes == [5]
    assert isinstance(found[1], RungError) and "Image 0" in str(found[1])
    second, broken, third = found[2]["predictions"]
    assert broken["id"] is None and "Image 1" in broken["error"]
    assert "notes" not in found[0]
    assert_same([*found[0]["predictions"], second, third], images.predict(pictures[::20]))


def test_a_crash_inside_the_network_fails_only_the_request_that_causes_it(
    images, pictures, monkeypatch
):
    from rung.workflows.predict.inference import Predictor

    expected, usual, blank = (
        images.predict(pictures[:2]),
        Predictor.values,
        images._at_hand.kind.blank(),
    )

    def values(self, examples, rows):
        if any(one.std() == 0 for one in examples.inputs.pixels):
            raise FloatingPointError
        return usual(self, examples, rows)

    monkeypatch.setattr(Predictor, "values", values)
    found, _ = at_once(images, [[pictures[0].read_bytes()], [blank], [pictures[1].read_bytes()]])
    assert isinstance(found[1], FloatingPointError)
    assert_same(found[0]["predictions"] + found[2]["predictions"], expected)
