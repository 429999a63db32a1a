import pandas as pd
import torch

from graphcache.tensors.pytree import Flattened
from harness.models.sdm.packing import pack, unpack
from harness.upstream import sdm
from tests.graphcache_tests.support import assert_same_bits

# As one type, the large integers or the fractions would lose what tells them apart.
CATEGORIES = [[2**60, 2**60 + 1], [0.25, 0.5, 0.75], [False, True], [7], []]


def wide_blocks(categories, columns=300):
    return sdm.Blocks(
        ("a", 'b", "c'),
        tuple(f"x{i}" for i in range(columns)),
        torch.ones(4, 2),
        torch.zeros(4, columns, dtype=torch.int32),
        tuple(torch.tensor(categories[i % len(categories)]) for i in range(columns)),
    )


def test_a_wide_table_comes_back_whole_from_a_few_tensors():
    blocks = wide_blocks(CATEGORIES)
    assert len(Flattened(pack(blocks)).tensors) == 5
    assert_same_bits(unpack(pack(blocks)), blocks)


def test_a_table_of_numbers_alone():
    blocks = wide_blocks([], columns=0)._replace(numerical_names=tuple(map(str, range(300))))
    assert pack(blocks) is not blocks
    assert_same_bits(unpack(pack(blocks)), blocks)


def test_categories_that_are_cut_elsewhere_make_another_layout():
    first, second = (pack(wide_blocks(c)) for c in ([[1, 2], [3]], [[1], [2, 3]]))
    assert_same_bits(first.categories, second.categories)
    assert Flattened(first).skeleton != Flattened(second).skeleton


def test_narrow_tables_and_text_stay_as_they_are():
    frame = pd.DataFrame({f"x{i}": ["yes", "no"] for i in range(300)})
    text = sdm.to_table(frame, dict.fromkeys(frame, "categorical"), torch.device("cpu"))
    for blocks in (wide_blocks(CATEGORIES, columns=254), sdm.to_blocks(text)):
        assert pack(blocks) is blocks
