"""Delimited text as people save it gives the entries of a clean file, or an error that names the line."""

import csv
import io

import numpy as np
import pytest

from tritonmf.data.readers import collecting
from tritonmf.data.reading import read

MARCH = 1709251200
CLEAN = "user,item,rating\nana,7,4.5\nJosé,8,0\nbo,7,-2\n"
BODY = CLEAN.partition("\n")[2]
ENTRIES = [("ana", 7, 4.5), ("José", 8, 0), ("bo", 7, -2)]
FORMS = {
    **{
        repr(separator): CLEAN.replace(",", separator)
        for separator in ("\t", ";", "|", "::", " ", " \t ", ", ")
    },
    **{
        f"bare {separator!r}": BODY.replace(",", separator)
        for separator in (",", "\t", ";", "|", "::", "   ")
    },
    **{
        repr(ending): CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\r\r\n", "\n\n", ",\n", " \n")
    },
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")},
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "bare decimal commas": BODY.replace(",", ";").replace(".", ","),
    "blanks and decimal commas": BODY.replace(",", " ").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("4.5", '"4,5"'),
    "bare with a mark": BODY.encode("utf-8-sig"),
    "no last line end": CLEAN.strip(),
    "mixed line ends": CLEAN.replace("\n", "\r", 1),
    "other names": " User_ID ,MovieId,STARS\n" + BODY,
    "units": "user,item,Rating (1-5)\n" + BODY,
    "other order": "rating,order_id,item,user\n4.5,1,7,ana\n0,2,8,José\n-2,3,7,bo\n",
    "title": "Ratings, March 2024\n\nExported by me\n" + CLEAN,
    "padded title": "Ratings,,\nMade:,2024-03-01,\n,,\n" + CLEAN,
    "bare title": "My ratings\n" + BODY,
    "comments": "# Made by a script, on a Monday\n" + BODY + "# end\n",
    "commented header": "# " + CLEAN.replace(",", " "),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("bo,", ",,\n  \nbo,") + ",,\n",
    "repeated header": CLEAN.replace("bo,", "user,item,rating\nbo,"),
    "trailing separators": "user,item,rating\n" + BODY.replace("\n", ",\n"),
    "padded quotes": '"user", "item", "rating"\n"ana", "7", "4.5"\n"José", "8", "0"\n"bo", "7", "-2"\n',
    "pandas index": ",user,item,rating\n0,ana,7,4.5\n1,José,8,0\n2,bo,7,-2\n",
    "R row numbers": '"user" "item" "rating"\n"1" "ana" 7 4.5\n"2" "José" 8 0\n"3" "bo" 7 -2\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(form, saved, rows):
    assert rows(read(saved(FORMS[form]))) == ENTRIES


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7"],
        ["NA", "null", "nan", "034545104X"],
        ["1", "+1"],
        ["0", "-0"],
        ["16", "0x10"],
        ["1", "1.0", "1e0"],
        ["1", str(2**64)],
        ["-1", str(2**63)],
        ["=1+1", "<script>", "a,b", "two\nlines", 'say "hi"', "#tag"],
        [1234567890123456789, 1234567890123456788],
        [2**64 - 1, 0],
        [-5, 9_000_000_000],
    ],
)
@pytest.mark.parametrize("separator", ",\t")
def test_ids_stay_as_written(ids, separator, saved):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("user", "item"), *((each, 1) for each in ids)])
    assert read(saved(text.getvalue())).users.tolist() == ids


def test_quotes_that_quote_nothing_are_text(saved):
    names = ['"Weird Al" Yankovic', '12" single', '"unclosed', "Crosby, Stills; Nash", "x"]
    assert read(saved("".join(f"1\t{name}\t2\n" for name in names))).items.tolist() == names


@pytest.mark.parametrize("header", ["user\titem\tdate\n", ""])
def test_tabs_win_over_the_blanks_in_dates(header, saved, rows):
    text = header + "1\ta, b\t2024-03-01 00:00:00\n" + "1\tc\t2024-03-01 00:00:00\n" * 5
    assert rows(read(saved(text)))[0] == (1, "a, b", MARCH)


def test_unfamiliar_columns_are_reported_and_never_taken_for_values(saved):
    path = saved("user,item,price,order_id\n1,2,9.5,77\n")
    assert read(path).values is None
    assert read(path).source == "user=user, item=item; no values; ignored: price, order_id"
    assert read(path, value="price").values.tolist() == [9.5]


@pytest.mark.parametrize("time", [MARCH, MARCH * 1000, "1.7e9", 20240301, "2024-03-01", "25/03/2024 10:00"])
def test_a_time_is_never_taken_for_a_value(time, saved):
    data = read(saved(f"1,2,{time}\n"))
    assert data.values is None and data.times is not None
    assert read(saved(f"1,2,{time},4\n")).values.tolist() == [4]


def test_choices_settle_what_a_file_cannot(saved, rows):
    assert rows(read(saved("who,what\nana,tea\n"), user="who", item="what")) == [("ana", "tea")]
    assert rows(read(saved("who,what\nana,tea\n"), user=1, item="0", header=True)) == [("tea", "ana")]
    assert rows(read(saved("ana,book\n"), header=False)) == [("ana", "book")]
    assert rows(read(saved("1~~2~~x\n"), separator="~~", value=False)) == [(1, 2)]
    assert rows(read(saved(CLEAN.encode("cp1252")), encoding="cp1252")) == ENTRIES
    assert rows(read(saved("1;2;1,234\n"), decimal=".")) == [(1, 2, 1234)]
    assert rows(read(saved("1,2,01/03/2024\n"), dayfirst=True)) == [(1, 2, MARCH)]
    assert rows(read(saved("1,2,03/01/2024\n"), dayfirst=False)) == [(1, 2, MARCH)]


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1 234", "1’234", "−3", "+1e2"], [1234, 1234, -3, 100]),
        (["4.500", "3.250"], [4.5, 3.25]),
        (["TRUE", "false"], [1, 0]),
    ],
)
def test_spellings_of_numbers(written, values, saved):
    assert (
        read(saved("user;item;value\n" + "".join(f"1;2;{each}\n" for each in written))).values.tolist()
        == values
    )


@pytest.mark.parametrize(
    "written",
    [
        "1711371600",
        "1711371600.0",
        "2024-03-25 13:00",
        "2024-03-25T13:00:00.000Z",
        "2024-03-25T14:30:00+01:30",
        "2024-03-25 13:00:00 UTC",
        "2024/3/25 13:00",
        "25/03/2024 13:00",
        "3/25/24 1:00 PM",
        "25.03.2024 13:00:00",
        "25-Mar-2024 13:00",
        "March 25th, 2024 at 1:00 pm",
        "Mon, 25 Mar 2024 08:00:00 -0500",
        "Mon Mar 25 13:00:00 +0000 2024",
    ],
)
def test_spellings_of_times(written, saved):
    times = read(saved(f'user,item,time\n1,2,"{written}"\n')).times
    assert (times.tolist(), times.dtype) == ([1711371600], np.int64)


def test_fractions_of_a_second_and_mixed_spellings(saved):
    text = "user,item,time\n1,2,2024-03-01 00:00:00.25\n1,2,1 March 2024\n1,2,01.03.2024 12:00 am\n"
    assert read(saved(text)).times.tolist() == [MARCH + 0.25, MARCH, MARCH]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,NaN,5", "not a finite number"),
        ("1,2,-inf,5", "not a finite number"),
        ("1,2,1e39,5", "too large"),
        ("1,2,good,5", "'good' is not a number"),
        ("1,2,,5", "value is missing"),
        ('1,2,"1,234",5', 'thousands or decimals.*decimal="."'),
        (",2,3,5", "user id is empty"),
        ("1, ,3,5", "item id is empty"),
        ("1,2,3", "expected 4 fields"),
        ("1,2,3,5,5", "expected 4 fields"),
        ("1,2,3,", "time is missing"),
        ("1,2,3,soon", "'soon' is not a"),
        ("Jos\udce9,2,3,5", "not UTF-8.*encoding="),
    ],
)
@pytest.mark.parametrize("good_lines", [3, 200])
def test_a_bad_line_is_named(line, message, good_lines, saved, small_blocks):
    good = "1,2,3,5\n" * good_lines
    text = f'Title\nuser,item,value,time\n\n"two\nlines",2,3,5\n{good}{line}\n{good}{line}\n'
    with pytest.raises(ValueError, match=f"data.csv: line {good_lines + 6}: .*{message}"):
        read(saved(text.encode(errors="surrogateescape")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no entries"),
        ("user,item\n", "no entries"),
        ("1\n2\n", "line 1: .*separator="),
        ("1,2\n3,4,5\n6,7,8\n", "line 1: expected 3 fields"),
        ("2024-03-01,1,2\n", "holds dates, not users"),
        ("1,2,oops\n3,4,5\n", "line 1: .*'oops'"),
        ("a,b,c\n1,2,3\n", "Choose with user= and item=.*header=False"),
        ("1;2;17\n1;2;1.234\n", "line 2: .*decimal="),
        ("1;2;3.5\n1;2;4.5\n1;2;3,5\n", "line 3: .*decimal="),
        ("1,2,01/02/2024\n", "line 1: .*dayfirst="),
        ("1,2,25/02/2024\n1,2,02/25/2024\n", "line 2: .*not a date that fits"),
        ("1,2,2024-03-01\n1,2,2024-03-01\n1,2,2024-03-01 25:00\n", "line 3: .*not on the clock"),
        ('{"user": 1, "item": 2}\n', "not delimited text"),
    ],
)
def test_what_is_unclear_is_refused(text, message, saved):
    with pytest.raises(ValueError, match=message):
        read(saved(text))


def test_late_rows_bear_on_early_ones(saved, small_blocks, monkeypatch):
    monkeypatch.setattr(collecting, "FEWEST_WAITING", 10)
    lines = [f"{row};i{row % 7};3;01/03/2024" for row in range(2000)] + ["A17;i0;3,5;25/03/2024"]
    data = read(saved("\n".join(lines)))
    assert data.users.tolist() == [*map(str, range(2000)), "A17"]
    assert data.items.tolist() == [f"i{row % 7}" for row in range(2000)] + ["i0"]
    assert (data.values[-2:].tolist(), data.times[0]) == ([3, 3.5], MARCH)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_fields_that_span_lines_survive_the_cut_into_blocks(ending, saved, small_blocks):
    names = [f'a\n"{row}"\nb' for row in range(300)]
    text = io.StringIO()
    csv.writer(text, lineterminator=ending).writerows([("user", "item"), *enumerate(names)])
    assert read(saved(text.getvalue())).items.tolist() == names


def test_an_id_from_one_file_is_found_in_another(saved):
    train, test = read(saved("1,1\n17,1\n")), read(saved("17,1\nA17,1\n"))
    assert train.user_index.find(test.user_index).tolist() == [1, -1]
