import csv
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rerun_ledger import InvalidArgument
from rerun_ledger.adapters.files.batches import read_batch
from rerun_ledger.adapters.files.corrections import read_corrections

ORDERS = [{"id": "007", "total": "19,90", "note": "café; to go"}, {"id": "b", "total": "5", "note": ""}]
COMMAS = 'id,total,note\n007,"19,90",café; to go\nb,5,\n'


def read(text, name="orders.csv", encoding="utf-8", **options):
    return read_batch(io.BytesIO(text.encode(encoding)), name, **options)


@pytest.mark.parametrize("name", ["orders.CSV", "Standard input"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        COMMAS,
        COMMAS.replace("\n", "\r\n"),
        'id;total;note\n007;19,90;"café; to go"\nb;5;',
        "id\ttotal\tnote\n007\t19,90\tcafé; to go\nb\t5\t\n",
        '"id","total","note"\n"007","19,90","café; to go"\n"b","5",""\n',
        'sep=;\nid;total;note\n007;19,90;"café; to go"\nb;5;\n',
        '\nid,total,note,,\n007,"19,90",café; to go,,\n,,,,\nb,5,,,\n\n',
        'id, total, note\n007, "19,90", café; to go\nb, 5, \n',
        COMMAS.replace("b,5", "\ufeffid,total,note\nb,5"),
    ],
    ids=["commas", "windows", "semicolons", "tabs", "quoted", "declared", "padded", "spaced", "joined"],
)
def test_each_row_is_one_input_whose_values_stay_text(text, encoding, name):
    assert read(text, name, encoding, id_field="id") == (ORDERS, ["007", "b"])


def test_one_column_is_csv_by_its_name_or_when_told():
    rows = [{"order": "1"}, {"order": "2"}]
    assert read('"order"\n1\n2').inputs == read('"order"\n1\n2', "Standard input", format="csv").inputs == rows
    assert read('"order"\n1', "orders.csv", format="json").inputs == ["order", 1]
    with pytest.raises(InvalidArgument, match="line 1: it is not JSON"):
        read("order\n1\n2", "Standard input")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1001,19.90\n1002,5\n", "line 1: the first line must name the columns"),
        ("Orders of May\nid;total\n1;5\n", "line 2: .*no title above it"),
        ("Orders of May,,\nid,total,note\n1,5,x\n", "line 2: .*no title above it"),
        ('id,note\n1,"two\nlines"\n2,a,b\n', "line 4: .*needs double quotes"),
        ("id,total,note\n1,5,x\n2,5\n", "line 3: it has 2 of the header's 3 columns"),
        ("id,total\n1,5\n2,6\nTotal,11\n\n", "line 4: the last row looks like a total"),
        ("id,id\n1,2\n", "'id' is named twice"),
        ('id,note\n1,"cut off\n2,x\n', "line 2: it is not CSV"),
        ("id,total\n", "no row below its header"),
        ("", "no row"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(InvalidArgument, match=f"{message}.*Nothing was started"):
        read(text)


def test_a_value_may_be_larger_than_csvs_own_limit():
    assert read("id,note\n1," + "x" * 200_000).inputs == [{"id": "1", "note": "x" * 200_000}]


cells = st.text(',;|\t" \nab1é', max_size=6)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_values_come_back_from_what_a_spreadsheet_writes(rows, delimiter):
    inputs = [{"id": str(number), "first": a, "second": b} for number, (a, b) in enumerate(rows)]
    writer = csv.DictWriter(file := io.StringIO(), list(inputs[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(inputs)
    assert read(file.getvalue()).inputs == inputs


@pytest.mark.parametrize("reader", [read_batch, read_corrections])
def test_a_workbook_is_named_as_one(reader):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(InvalidArgument, match=r"it is a workbook \(.xlsx.*Save its content as .*JSON"):
        reader(io.BytesIO(file.getvalue()), "orders.xlsx")


def test_corrections_as_csv_are_refused_as_that():
    with pytest.raises(InvalidArgument, match=r"it is CSV\. Corrections are JSON"):
        read_corrections(io.BytesIO(COMMAS.encode()), "fixes")
