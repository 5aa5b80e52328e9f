import pytest

import quantkit as qk
from quantkit.comparison.file_pairs import FilePair, pair_files


@pytest.fixture
def pair(tmp_path):
    def run(expected, actual, mapping=None, encoding="utf-8"):
        for folder, names in ("host", expected), ("board", actual):
            for name in names:
                (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        if mapping is not None:
            (tmp_path / "map.txt").write_bytes(mapping.encode(encoding))
        return pair_files(tmp_path / "host", tmp_path / "board", mapping and tmp_path / "map.txt")

    return run


def test_names_pair_across_formats_in_natural_order(pair):
    found = pair(
        ["l10.npy", "l2.npy", "l1.5.txt.gz", "sub/x.txt", "lone.txt", "notes.md", ".hidden.txt"],
        ["l10.BIN", "l2.qnt.tensor", "l1.5.dat", "sub/x.bin", "extra.bin"],
    )
    assert [layer.actual for layer in found.pairs] == ["l1.5.dat", "l2.qnt.tensor", "l10.BIN", "sub/x.bin"]
    assert (found.only_expected, found.only_actual) == (["lone.txt"], ["extra.bin"])
    assert found.left_out == ["notes.md"]


def test_an_ambiguous_name_is_not_guessed(pair):
    found = pair(["a.txt", "a.npy", "b.txt", "b.npy"], ["a.bin", "b.txt"])
    assert found[:4] == ([FilePair("b.txt", "b.txt")], ["a.npy", "a.txt", "b.npy"], ["a.bin"], [])


def test_the_boards_names_follow_their_uid(pair):
    names = ["CONV_uid_2_t_1_s_4.txt", "RELU_uid_3_t_2_s_4.txt", "ADD_uid_10_t_3_s_4.txt"]
    assert [layer.expected for layer in pair(names, names).pairs] == names


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('# layers\n"first one.npy"  x.bin # comment\n\nb.npy y.bin', "utf-8"),
        ("expected,actual\r\nfirst one.npy, x.bin,\r\nb,y\r\n", "utf-8-sig"),
        ('"first one";"x"\nb;y\n', "utf-16"),
        ("first one.npy\t\tx.bin\n./b.npy -> y.bin\n", "utf-8"),
        ('"first one.npy" = x.bin\nb.npy: y.bin\n', "utf-8"),
        ('{"first one.npy": "x.bin", "b": "y"}', "utf-8"),
    ],
)
def test_mapping_as_people_write_it(pair, text, encoding):
    found = pair(["first one.npy", "b.npy", "c.npy"], ["x.bin", "y.bin", "c.bin"], text, encoding)
    assert found[:4] == (
        [FilePair("b.npy", "y.bin"), FilePair("c.npy", "c.bin"), FilePair("first one.npy", "x.bin")],
        [],
        [],
        [],
    )


@pytest.mark.parametrize("separator", [" ", ",", ";", "\t", " -> "])
def test_a_tensors_name_may_hold_any_separator(pair, separator):
    name = "model/relu/Relu;model/conv/BiasAdd;a,b"
    found = pair(["a;1.npy"], ["x.bin"], separator.join(['"a;1.npy"', "x.bin", name]))
    assert found.pairs == [FilePair("a;1.npy", "x.bin", name)]


def test_numbers_pair_files_whose_names_differ(pair):
    found = pair(
        ["000_CONV_2D.npy", "001_ADD.npy", "002_RELU6.npy"], ["L00.bin", "out_2_int8.txt", "in_1.bin"]
    )
    assert [each[:2] for each in found.pairs] == [
        ("000_CONV_2D.npy", "L00.bin"),
        ("002_RELU6.npy", "out_2_int8.txt"),
    ]
    assert "number" in found.how


def test_numbers_that_may_count_from_one_are_not_paired(pair):
    assert not pair(["0.npy", "1.npy", "2.npy"], ["L1.bin", "L2.bin", "L3.bin"]).pairs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.txt x.bin\na.txt\n", "line 2: expected two file names"),
        ("a.txt z.bin\n", "line 1: 'z.bin' is not a tensor file in .*board"),
        ("a x\n", "'a' could be any of a.npy, a.txt"),
        ("# nothing\n", "maps no layers"),
        ('{"a.txt": ', "not valid JSON"),
    ],
)
def test_bad_mapping(pair, text, message):
    with pytest.raises(qk.QuantkitError, match=message):
        pair(["a.txt", "a.npy"], ["x.bin"], text)
