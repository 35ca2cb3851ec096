import random

import pyarrow as pa
import pytest

from airflow_provider_cdc.feed.partitions import Spill
from airflow_provider_cdc.pipeline.verify import compare

SCHEMA = pa.schema([("k.1", pa.large_string()), ("k2", pa.int32()), ("v", pa.large_string()), ("n", pa.float64())])
KEY = ["k.1", "k2"]


def pieces(rows, size):
    table = pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA)
    return [table.slice(start, size) for start in range(0, len(table), size)]


@pytest.mark.parametrize("order", ["same", "some moved", "reversed", "shuffled"])
@pytest.mark.parametrize("memory", [3000, 1 << 20])
def test_exactly_the_planted_differences_are_found_in_any_order(monkeypatch, order, memory):
    monkeypatch.setattr(compare, "SPILL_BYTES", memory * 5)
    monkeypatch.setattr(compare, "_WINDOW_BYTES", memory)
    chance = random.Random(order)
    source = [(f"é{n // 3}", n % 3, chance.choice([None, "", "a"]), chance.choice([None, 0.1])) for n in range(1500)]
    copy, planted = [], []
    for row in source:
        roll = chance.randrange(200)
        if roll == 0:
            planted.append((*row[:2], "missing", None))
        elif roll == 1:
            copy += [row, (row[0].upper(), *row[1:])]
            planted.append((row[0].upper(), row[1], "extra", None))
        elif roll == 2:
            copy += [row, row]
            planted.append((*row[:2], "extra", None))
        elif roll == 3:
            copy.append((*row[:2], {None: "", "": None, "a": "a "}[row[2]], row[3]))
            planted.append((*row[:2], "different", ["v"]))
        elif roll == 4:
            copy.append((*row[:2], "z", 0.2))
            planted.append((*row[:2], "different", ["v", "n"]))
        else:
            copy.append(row)
    rank = {"same": lambda: 0, "some moved": lambda: chance.random() < 0.1}.get(order, chance.random)
    copy = copy[::-1] if order == "reversed" else sorted(copy, key=lambda _: rank())
    comparison = compare.Comparison(SCHEMA, KEY)
    found = pa.concat_tables(comparison.differences(pieces(source, 70), pieces(copy, 45)))
    assert sorted((tuple(row.values()) for row in found.to_pylist()), key=repr) == sorted(planted, key=repr)
    assert comparison.source_rows == len(source)


def test_a_partition_that_outgrows_memory_is_divided_again():
    left, right = Spill(["id"], 2000), Spill(["id"], 2000)
    left.add(pa.table({"id": range(40_000)}))
    right.add(pa.table({"id": range(0, 40_000, 1000)}))
    seen = 0
    for pair in left.paired_with(right):
        ours, theirs = ([value for piece in side for value in piece["id"].to_pylist()] for side in pair)
        assert len(ours) * 8 <= 2000
        assert sorted(theirs) == sorted(value for value in ours if value % 1000 == 0)
        seen += len(ours)
    assert seen == 40_000
