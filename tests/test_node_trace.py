import pytest

import quantkit as qk
from quantkit.errors import FileFormatError
from quantkit.layout import TraceNode, find_node, format_node_trace, read_node_trace, write_node_trace
from tests.golden_cases import case_id, layout_cases

NODES = [TraceNode(3, [0, 1, -1], [2], [7, 8]), TraceNode(22, [2], [3], []), TraceNode(999, [3], [4], [9])]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vx_node_trace_db.json"


@pytest.mark.parametrize("case", layout_cases("node_trace"), ids=case_id)
def test_golden(case, path):
    nodes = [TraceNode(**node) for node in case.nodes]
    write_node_trace(path, nodes)
    assert path.read_bytes() == case.y.encode()
    assert read_node_trace(path) == nodes


def test_a_list_wraps_at_74_columns():
    fits = [10] * 17 + [1]
    assert f'"inputs" : [ {"10, " * 17}1 ],' in format_node_trace([TraceNode(2, fits, [], [])])
    assert '"inputs" : [\n' in format_node_trace([TraceNode(2, [10] * 18, [], [])])


def test_find_node():
    assert find_node(NODES, 8) is NODES[0]
    assert [find_node(NODES, uid).operator for uid in (7, 9)] == ["CONV_2D", "BUILTIN_999"]
    assert find_node(NODES, 2) is None
    with pytest.raises(ValueError, match="uid 9 belongs to 2 nodes"):
        find_node([*NODES, TraceNode(0, [4, 4], [5], [9])], 9)


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_saved_on_windows(path, codec):
    path.write_text(format_node_trace(NODES), codec, newline="\r\n")
    assert read_node_trace(path) == NODES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "which is JSON"),
        ("[" * 100_000, "which is JSON"),
        ("{}", "a JSON list"),
        ("[3]", "entry 0 .* not an object"),
        ('[{"tflite_node_id": {}}]', "entry 0 .* has no 'inputs'"),
        (format_node_trace(NODES).replace("[ 9 ]", "9"), "entry 2 .* uids must be a list"),
        (format_node_trace(NODES).replace("[ 9 ]", '["9"]'), "entry 2 .* must be an integer"),
    ],
    ids=lambda value: value[:20],
)
def test_damaged_traces(path, text, message):
    path.write_text(text)
    with pytest.raises(FileFormatError, match=rf"trace_db\.json: .*{message}"):
        read_node_trace(path)


def test_bad_nodes_leave_the_file_alone(path):
    path.write_text("kept")
    with pytest.raises(qk.QuantkitError, match="list of TraceNode"):
        write_node_trace(path, [{"builtin_code": 0}])
    assert path.read_text() == "kept"
