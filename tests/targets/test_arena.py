from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from netkiln.targets.arena import Block, plan_arena

BLOCKS = st.builds(
    lambda size, first, more: Block(size, first, first + more), *map(st.integers, (1, 0, 0), (9000, 30, 9))
)


@settings(max_examples=200)
@given(st.lists(BLOCKS, max_size=40))
def test_live_blocks_never_overlap(blocks):
    offsets, size = plan_arena(blocks, 64)
    assert all(offset % 64 == 0 and offset + block.size <= size for offset, block in zip(offsets, blocks, strict=True))
    for (a, at_a), (b, at_b) in combinations(zip(blocks, offsets, strict=True), 2):
        assert a.last < b.first or b.last < a.first or at_a + a.size <= at_b or at_b + b.size <= at_a


def test_a_chain_needs_only_two_blocks():
    assert plan_arena([Block(640, step, step + 1) for step in range(50)], 64)[1] == 1280
