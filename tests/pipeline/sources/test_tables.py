import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapweave.errors import InputError
from gapweave.sources import pieces
from gapweave.sources.rows import Rows

CLEAN = "time,site,temp,p\n2024-05-01 00:00,Köln,21.5,1013.25\n2024-05-01 01:00,007,-3.25,\n"
RIGHT = [
    ("Köln", "2024-05-01T00:00:00", {"temp": 21.5, "p": 1013.25}),
    ("007", "2024-05-01T01:00:00", {"temp": -3.25}),
]
HEADER, FIRST, SECOND = CLEAN.splitlines(keepends=True)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": CLEAN.replace("21.5", '"21,5"')
    .replace("1013.25", '"1013,25"')
    .replace("-3.25", '"-3,25"'),
    "thousands points": GERMAN.replace("1013", "1.013"),
    "thousands commas": CLEAN.replace("1013.25", '"1,013.25"'),
    "thousands spaces": GERMAN.replace("1013", "1\xa0013"),
    "minus sign": CLEAN.replace("-3", "−3"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "split accents": CLEAN.replace("ö", "o\u0308"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16, unended": gzip.compress(CLEAN.rstrip().encode("utf-16")),
    "unended": CLEAN.rstrip(),
    "titles": "Logger 7; roof\n\nExported,2024-06-01\nTime,12:00\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "units": HEADER + "UTC,,degC,hPa\n,,Avg,Smp\n" + FIRST + SECOND,
    "commented header": "# " + CLEAN,
    "case and spaces": " TIME , Site ,temp,p\n" + FIRST + SECOND,
    "row names as in R": HEADER + '"1",' + FIRST + '"2",' + SECOND.replace(",\n", ",NA\n"),
    "row names as in pandas": "," + HEADER + "0," + FIRST + "1," + SECOND,
    "short row": CLEAN.removesuffix(",\n") + "\n",
    "empty rows": HEADER + "\n" + FIRST + ",,,\n  \n" + SECOND + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "joined files": ("\ufeff" + HEADER + FIRST + "\ufeff" + HEADER + SECOND),
    "header after a restart": FIRST + HEADER + SECOND,
    "aligned": (
        "time              site   temp        p\n"
        "----              ----   ----     ----\n"
        "2024-05-01 00:00  Köln   21.5  1013.25\n"
        "2024-05-01 01:00  007   -3.25\n"
    ),
    "single spaces": "# " + CLEAN.replace(",\n", ",NA\n").replace(",", " "),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, way):
    taken = read(SAVED[way], entity="site")
    assert (taken.rows, taken.rejects) == (RIGHT, [])


def test_names_stand_in_for_a_header(read):
    assert read(FIRST + SECOND, entity="site", names=["time", "site", "temp", "p"]).rows == RIGHT
    assert (
        read("a,b,c,d\n" + FIRST + SECOND, entity="site", names=["time", "site", "temp", "p"]).rows == RIGHT
    )


def test_a_blank_in_an_aligned_row_does_not_shift_the_rest(read):
    text = "time           a      b\n2024-05-01   1.5    2.5\n2024-05-02          3.5\n"
    assert read(text).cells == [{"a": 1.5, "b": 2.5}, {"b": 3.5}]
    unaligned = read("time a b\n2024-05-01 1.5 2.5\n2024-05-02 1.5 2.5\n2024-05-03 3.5\n")
    assert [(line, field) for line, field, *_ in unaligned.rejects] == [(4, None)]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("time;v\n2024-05-01;1,234\n", "decimal"),
        ("time;v\n2024-05-01;1.234\n2024-05-02;12\n", "decimal"),
        ('time,v\n2024-05-01,"1,234"\n', "decimal"),
        ("time,v\n01/02/2024,1\n", "time_format"),
        ("time,v\n13/02/2024,1\n02/13/2024,1\n01/02/2024,1\n", "time_format"),
        ("time,v\n45413.5,1\n", "time_format"),
        ("2024-05-01,1\n2024-05-02,2\n", "names"),
        ("when,v\n2024-05-01,1\n", "`time`"),
        ("time,a,b\n2024-05-01,1,2\ntime,b,a\n2024-05-02,2,1\n", "second header"),
        ("some words\nand more words\n", "`time`"),
        (b"PK\x03\x04....", "workbook"),
    ],
)
def test_what_is_ambiguous_names_the_key_that_settles_it(read, text, key):
    with pytest.raises(InputError, match=f"data.csv.*{key}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        (
            "time,T (°C)\n05/13/2024 12:00 AM,68.5\n05/13/2024 01:00 AM,-4\n",
            [{"T (°C)": 68.5}, {"T (°C)": -4}],
        ),
        ("time\tRH, %\n13.05.2024 00:00\t72\n13.05.2024 01:00\t\n", [{"RH, %": 72}, {}]),
        (
            "time              T in  T out\n"
            "2024-05-13 00:00     1       \n2024-05-13 01:00            2\n"
            "2024-05-13 02:00     3      4\n",
            [{"T in": 1}, {"T out": 2}, {"T in": 3, "T out": 4}],
        ),
    ],
)
def test_spaces_inside_times_and_names_separate_nothing(read, text, cells):
    assert read(text).cells == cells


def test_the_keys_settle_it(read):
    assert read("time;v\n2024-05-01;1,234\n", decimal=",").values("v") == [1.234]
    assert read("time;v\n2024-05-01;1,234\n", decimal=".").values("v") == [1234]
    assert read("time:v\n2024-05-01:1\n", separator=":").values("v") == [1]
    russian = "time,температура воздуха\n2024-05-01,1\n".encode("cp1251")
    assert read(russian, encoding="cp1251").cells == [{"температура воздуха": 1}]


def test_a_damaged_row_spoils_only_itself(read):
    rows = ['"2024-05-01","a",1', '"2024-05-0', '"2024-05-03","b",3', "2024-05-04,c,4,5", "2024-05-05,d,5"]
    taken = read("\n".join(["time,site,v", *rows, ""]))
    assert taken.values("v") == [1, 3, 5]
    assert [reject[:3] for reject in taken.rejects] == [(3, None, rows[1]), (5, None, rows[3])]


def test_an_accent_long_after_the_start_is_still_decoded(read):
    text = "time,site,v\n" + "2024-05-01,Bonn,1\n" * 20_000 + "2024-05-02,Köln,2\n"
    for encoding in ("utf-8", "cp1252"):
        assert read(text.encode(encoding), entity="site").rows[-1][0] == "Köln"


def test_line_breaks_in_a_cell_survive_any_cut(read, monkeypatch):
    text = "time,note,v\n" + '2024-05-01,"two\n""lines""",1\n' * 9 + "bad,,\n"
    for size in (40, 57, 1_000):
        monkeypatch.setattr(pieces, "PIECE_BYTES", size)
        taken = read(text)
        assert taken.cells == [{"note": 'two\n"lines"', "v": 1}] * 9
        assert [line for line, *_ in taken.rejects] == [20]


def test_a_name_keeps_its_field_in_a_file_that_spells_it_otherwise(feed, tmp_path):
    (tmp_path / "a.csv").write_text("time,Air Temp\n2024-05-01,1\n")
    (tmp_path / "b.csv").write_text("air_temp ,Time\n2,2024-05-02\n")
    assert feed(path="*.csv", time="time").read().values("Air Temp") == [1, 2]


def test_files_with_other_units_under_the_header_are_converted(feed, tmp_path):
    (tmp_path / "a.csv").write_text("time,T\n,Deg C\n2024-05-01,1\n")
    (tmp_path / "b.csv").write_text("time,T\n,°F\n2024-05-02,212\n")
    assert feed(path="*.csv", time="time").read().values("T") == [1, 100]


def test_the_long_layout(read):
    text = "time,metric,value\n2024-05-01,temp,68\n2024-05-01,door,open\n2024-05-01,,3\n"
    columns, fields = {"temp": {"unit": "F"}}, {"temp": {"unit": "C"}}
    taken = read(text, metric="metric", value="value", columns=columns, fields=fields)
    assert taken.cells == [{"temp": 20}, {"door": "open"}]
    assert "`metric`" in taken.rejects[0][3]


def test_an_entity_in_two_columns(read):
    assert read("time,site,unit,v\n2024-05-01,a,7,1\n", entity=["site", "unit"]).rows[0][0] == "a/7"


@given(st.lists(st.lists(st.text('ab,;" \n', max_size=5).map(str.strip), min_size=1, max_size=4), min_size=1))
def test_the_splitter_reads_what_the_standard_library_writes(table):
    text = io.StringIO()
    csv.writer(text).writerows(table)
    rows = Rows.split(text.getvalue().encode(), ",")
    padded = [rows.row(at) + [""] * (rows.count[at] - rows.filled[at]) for at in range(len(rows))]
    assert padded == table


@pytest.mark.parametrize("before", [1, 200])
def test_records_above_a_wider_header_are_not_taken_for_titles(read, before):
    text = "time,temp,rh\n" + "2024-05-01 00:00,20,50\n" * before
    with pytest.raises(InputError, match="a second header"):
        read(text + "time,temp,press,rh\n" + "2024-05-02 00:00,20,1000,50\n" * 800)


def test_short_records_above_the_first_header_are_kept(read):
    taken = read("2024-05-01 00:00,19\ntime,temp,rh\n" + "2024-05-02 00:00,20,50\n" * 5)
    assert taken.values("temp") == [19, *[20] * 5]


def test_names_that_differ_in_where_their_digits_part_are_two_fields(feed, tmp_path):
    (tmp_path / "a.csv").write_text("time,T_1_1\n1,6\n")
    (tmp_path / "b.csv").write_text("time,T_11\n1,100\n")
    assert feed(path="*.csv", time="time").read().cells == [{"T_1_1": 6}, {"T_11": 100}]


@pytest.mark.parametrize(
    "titles",
    [
        "Logger,X1\nTime,2024-05-01\nStart,2024-05-01 00:00:00\nEnd,2024-05-01 00:30:00\n",
        "Logger,X1\nStarted,2024-05-01 00:00:00,Interval,60\n",
    ],
)
def test_dated_titles_are_neither_a_header_nor_records(read, titles):
    taken = read(titles + "No,time,temp,rh,p\n" + "1,2024-05-01 00:00:00,20,50,1000\n" * 9)
    assert (taken.values("rh"), taken.rejects) == ([50] * 9, [])
