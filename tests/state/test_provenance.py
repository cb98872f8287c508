"""Packed groups give the same answers as plain lists would."""

from hypothesis import given
from hypothesis import strategies as st

from relevo.agents.state import ClaimRecord, Declared, Flag, Group, Packer, State, is_claim, is_evidence, unpack
from relevo.agents.state.provenance import KeyIndex


class Bench:
    def __init__(self):
        self.state = State(lambda: 0.0)
        self.packer = Packer(self.state.write, self.state.ledger.retractions)
        self.state.write(Declared("t", "t"))

    def claim(self, key, kind="finding", because=()):
        return self.state.write(ClaimRecord("t", 1, None, "", key, kind, "", because))

    def refute(self, key):
        self.state.write(Flag("hypothesis_refuted", key))

    def chain(self, length):
        group = self.packer.pack([self.claim("k0")])
        for n in range(1, length):
            group = self.packer.pack([group, self.claim(f"k{n}")])
        return group


STEPS = st.lists(st.tuples(st.sampled_from(["finding", "hypothesis", "pack", "refute"]), st.sets(st.integers(0, 30))))


@given(STEPS)
def test_filtering_groups_keeps_what_filtering_a_list_would(steps):
    bench = Bench()
    entries = [bench.claim("k0")]
    for what, picks in steps:
        picked = [entries[n % len(entries)] for n in sorted(picks)]
        if what == "pack":
            entries.append(bench.packer.pack(picked))
        elif what == "refute":
            bench.refute(f"k{min(picks, default=0)}")
        else:
            entries.append(bench.claim(f"k{len(entries)}", what, picked[:1]))
        for wanted in (is_claim, is_evidence):
            plain = {e for e in unpack(entries[-3:]) if e not in bench.state.ledger.retractions and wanted(e)}
            assert set(unpack(bench.packer.filter_valid(entries[-3:], wanted))) == plain


def test_a_valid_group_is_shared_and_a_filtered_one_is_made_once():
    bench = Bench()
    group = bench.chain(3)
    assert bench.packer.filter_valid([group], is_claim) == [group]
    bench.refute("k2")
    first = bench.packer.filter_valid([group], is_claim)
    groups = len(bench.state.journal.of(Group))
    assert bench.packer.filter_valid([group], is_claim) == first != [group]
    assert len(bench.state.journal.of(Group)) == groups


def test_nesting_deeper_than_the_stack_is_searched_and_filtered():
    bench = Bench()
    group = bench.chain(5000)
    assert KeyIndex().find(group, "k0", 0).key == "k0"
    bench.refute("k0")
    assert len(list(unpack(bench.packer.filter_valid([group], is_claim)))) == 4999


def test_the_nearest_claim_is_found_and_a_miss_is_not_remembered_for_another_group():
    bench, index = Bench(), KeyIndex()
    old, new = bench.claim("a"), bench.claim("a")
    inner, other = bench.packer.pack([old]), bench.chain(2)
    assert index.find(other, "a", old.id) is None
    assert index.find(bench.packer.pack([other, inner]), "a", old.id) is old
    assert index.find(bench.packer.pack([inner, new]), "a", old.id) is new
