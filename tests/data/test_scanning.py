"""The compiled scan gives what the general parsers give, or leaves the block to them."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tritonmf.data.readers import files, spreading
from tritonmf.data.readers.scanning import INTEGER, VALUE, Scanner
from tritonmf.data.reading import read

BANNER = "%%MatrixMarket matrix coordinate {} general\n% a comment\n"
ODD_FIELDS = [
    *(
        "",
        " ",
        "0",
        "007",
        "-0",
        "-3",
        "+3",
        "3 ",
        " 3",
        "3.",
        ".5",
        "1.5",
        "1,5",
        "1e3",
        "1E-2",
        "1e",
        "1e39",
    ),
    *(
        "2147483648",
        "9" * 18,
        "9" * 19,
        "1" + "0" * 30,
        "nan",
        "true",
        "a",
        "a b",
        "a:b",
        "é",
        '"a"',
        'a"',
        "#",
    ),
    *(
        "user",
        "\r",
        "\t",
        "\x7f",
        "1\n2",
        '""',
        '"a""b"',
        '"a,b; c::d"',
        '"a',
        '"a"b',
        ' "a"',
        '" a"',
        "a\u00a0",
    ),
]


@pytest.fixture
def compare(saved, rows, small_blocks, monkeypatch):
    """Read a text with the scan and without. Return the outcome, and the lines that the scan took."""
    monkeypatch.setattr(files, "HEAD_BYTES", 64)
    scan, taken = Scanner.scan, set()

    def counting(scanner, text):
        fields = scan(scanner, text)
        taken.update([] if fields is None else [text])
        return fields

    monkeypatch.setattr(Scanner, "scan", counting)

    def outcome(path, fewest):
        monkeypatch.setattr(spreading, "FEWEST_SCANNED_BYTES", fewest)
        try:
            data = read(path)
        except ValueError as error:
            return str(error)
        return rows(data), data.shape, data.source

    def both(text):
        taken.clear()
        path = saved(text)
        general = outcome(path, 1 << 40)
        assert not taken
        assert outcome(path, 0) == general
        return general, sum(text.count(b"\n") for text in taken)

    return both


def table(separator, user="{}"):
    lines = [["user", "note", "item", "rating", "timestamp"]]
    lines += [[user.format(row), "x", str(row % 7), f"{row / 4}", str(10**9 + row)] for row in range(60)]
    return [separator.join(fields) for fields in lines]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("user", ["{}", "1{}000000000000", "u{}", '"{}"', '"é {}"'])
@pytest.mark.parametrize("separator", [",", "\t", ";", "::", "|", " ", "   "])
def test_plain_lines_are_scanned(separator, user, ending, compare):
    (entries, _, _), taken = compare(ending.join(table(separator, user)))
    assert len(entries) == 60 and taken >= 55
    assert entries[5][1:] == (5, 1.25, 10**9 + 5)


@pytest.mark.parametrize("user", ["{}", '"u{}"'])
@pytest.mark.parametrize("separator", [",", ";", "::", " "])
def test_one_odd_field_changes_nothing(separator, user, compare):
    for place in range(5):
        for odd in ODD_FIELDS:
            lines = table(separator, user)[:30]
            fields = lines[25].split(separator)
            fields[place] = odd
            lines[25] = separator.join(fields)
            assert compare("\n".join(lines))[1] > 0


@pytest.mark.parametrize("user", ["{}", "u{}", '"{}"'])
def test_files_joined_with_their_byte_order_marks_read_like_one(user, compare):
    lines = [f"{user.format(row % 9)},{row},3\n" for row in range(60)]
    marked = ["\ufeff" * (row % 7 == 0) + line for row, line in enumerate(lines)]
    assert compare("".join(marked))[0] == compare("".join(lines))[0]


def test_dates_and_decimal_commas_are_scanned_as_text(compare):
    (entries, _, _), taken = compare(
        "".join(f"{row};a b;3,5;1970-01-02 00:00:{row:02}\n" for row in range(60))
    )
    assert entries[7] == (7, "a b", 3.5, 86407) and taken >= 55


def test_a_repeated_header_among_words_is_no_entry(compare):
    lines = ["user,item", *(f"u{row},i{row}" for row in range(100))]
    (entries, _, _), taken = compare("\n".join(lines * 2))
    assert len(entries) == 200 and taken > 100


SPELLINGS = st.one_of(
    st.from_regex(r"-?[0-9]{1,22}(\.[0-9]{0,25})?([eE][-+]?[0-9]{1,2})?", fullmatch=True),
    st.floats(-1e38, 1e38).map(repr),
    # Halfway between two float32, and just beside that.
    st.builds(
        lambda odd, power, nudge: repr(float(np.nextafter(odd * 2.0**power, odd * 2.0**power * nudge))),
        st.integers(2**23, 2**24 - 1).map(lambda half: 2 * half + 1),
        st.integers(-40, 40),
        st.sampled_from([0, 1, 2]),
    ),
)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(SPELLINGS, min_size=1, max_size=20))
def test_values_round_as_pythons_do(spellings):
    fields = Scanner(b",", (INTEGER, VALUE), True).scan("".join(f"1,{each}\n" for each in spellings).encode())
    with np.errstate(over="ignore"):
        expected = np.array([float(each) for each in spellings]).astype(np.float32)
    assert fields[1].tobytes() == expected.tobytes() if np.isfinite(expected).all() else fields is None


@pytest.mark.parametrize(("field", "value"), [("real", " -2.5E-1"), ("integer", " -3"), ("pattern", "")])
def test_matrix_market_lists_are_scanned(field, value, compare):
    body = "".join(f"{row % 9 + 1} {row % 5 + 1}{value}\n" for row in range(100))
    (entries, shape, _), taken = compare(BANNER.format(field) + "10 5 100\n" + body)
    assert (shape, taken, entries[7]) == ((10, 5), 100, (7, 2, float(value or 1)))


@pytest.mark.parametrize(
    "last", ["", "0 1 1", "11 1 1", "1 6 1", "1 1 nan", "1 1", "1 1 1\n1 1 1", "01 1 +1"]
)
def test_scipy_judges_any_other_matrix_market_file(last, compare):
    _, taken = compare(BANNER.format("real") + "10 5 100\n" + "2 2 2\n" * 99 + last)
    assert taken > 50
