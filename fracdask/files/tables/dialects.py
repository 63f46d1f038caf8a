"""Text formats that wrap a plain table in lines of their own: GCT, GEO, BED, FSL and AFNI.

Those lines are made blank, so that the one text reader serves, and its line numbers stay true.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from typing import NamedTuple

from fracdask.errors import InputError
from fracdask.files.tables.layout import Layout
from fracdask.labels.names import may_be_id

MOST_LEADING_LINES = 10_000
GEO_END = "!series_matrix_table_end"
AFNI_LABELS = re.compile(r"""ColumnLabels\s*=\s*(["'])(.*)\1""")
BED_HEADER = re.compile(r"(#? ?)chr\w*[\t ]+\w*start[\t ]+\w*end[\t ]+(\S+)[\t ]", re.IGNORECASE)


class Unwrapped(NamedTuple):
    lines: Iterator[str]
    layout: Layout | None = None  # where the format fixes it


def unwrapped(lines: Iterator[str], where: str) -> Unwrapped:
    blank, first = 0, ""
    for first in islice(lines, MOST_LEADING_LINES):
        if first.strip('\t;|, "\n'):
            break
        blank += 1
    rest, name = chain([first], lines), where.lower().removesuffix(".gz")
    start, bed = first.lstrip('" '), BED_HEADER.match(first.replace('"', ""))
    if re.match(r'#1\.[23][\s",;]*$', start):
        found = _gct(rest, where)
    elif start.startswith(("!Series_", "!Sample_", "!series_matrix")):
        found = _geo(rest, where)
    elif re.match(r"/(NumWaves|NumPoints|ContrastName)", start):
        found = _fsl(rest, where)
    elif name.endswith(".1d") or re.match(r"#\s*<matrix", start):
        found = _afni(rest, where)
    elif name.endswith(".bed") or (bed and bed[1] and may_be_id(bed[2])):
        found = _bed(rest, where)
    else:
        found = Unwrapped(rest)
    layout = found.layout and found.layout._replace(skipped=found.layout.skipped + blank)
    return Unwrapped(chain(repeat("\n", blank), found.lines), layout)


def _leading(lines: Iterator[str], marks: str, where: str) -> tuple[int, list[str], str]:
    """How many lines are blank or start with a mark, their starts, and the line after them."""
    starts: list[str] = []
    for line in islice(lines, MOST_LEADING_LINES):
        if line.lstrip('\t;, "\n')[:1] not in marks:
            return len(starts), starts, line
        starts.append(line if AFNI_LABELS.search(line) else line[: 2**13])
    if len(starts) == MOST_LEADING_LINES:
        raise InputError(
            f"{where} has no table in its first {MOST_LEADING_LINES:,} lines, which is the limit. "
            "Remove the lines above the table."
        )
    return len(starts), starts, ""


def _header(line: str) -> tuple[str, list[str]]:
    """These formats have tabs, but a spreadsheet may have saved them again."""
    separator = next((mark for mark in "\t;|," if mark in line), " ")
    cells = next(csv.reader([line.rstrip(separator + " \n")], delimiter=separator), [])
    return separator, [cell.strip() for cell in cells if cell or separator != " "]


def _counted(lines: Iterable[str], rows: int | None, where: str) -> Iterator[str]:
    count = 0
    for line in lines:
        count += bool(line.lstrip('\t;|, "\n'))
        yield line
    if rows is not None and count != rows:
        raise InputError(
            f"{where} declares {rows:,} rows, but has {count:,}. Copy it again or, if it was "
            "edited, correct that number."
        )


def _after(skipped: int, rows: Iterable[str]) -> Iterator[str]:
    return chain(repeat("\n", skipped), rows)


def _gct(lines: Iterator[str], where: str) -> Unwrapped:
    """The samples' own annotations, which version 1.3 has below the header, are left out."""
    above, _, sizes = _leading(lines, "#", where)
    counts = list(map(int, re.findall(r"\d{1,12}", sizes[:200])))
    if len(counts) not in (2, 4) or re.search("[a-zA-Z]", sizes) or counts[-1] > 2**31:
        raise InputError(
            f"{where} is GCT, so its second line must count its rows and samples. Correct it."
        )
    rows, samples, row_notes, sample_notes = counts if len(counts) == 4 else (*counts, 1, 0)
    gap, _, line = _leading(lines, "", where)
    separator, names = _header(line)
    if len(counts) == 2 and len(names) == 1 + samples and "description" not in line.lower():
        row_notes = 0
    if len(names) != 1 + row_notes + samples:
        raise InputError(
            f"{where} declares {samples:,} samples after {1 + row_notes} other columns, but the "
            f"header on line {above + gap + 2} has {len(names):,} in all. Correct one of them."
        )
    skipped = above + gap + 2 + sum(1 for _ in islice(lines, sample_notes))
    names[0] = names[0] or "id"
    layout = Layout(separator, names, len(names), skipped, described=1 + row_notes)
    return Unwrapped(_after(skipped, _counted(lines, rows, where)), layout)


def _geo(lines: Iterator[str], where: str) -> Unwrapped:
    above, _, line = _leading(lines, "!", where)
    separator, names = _header(line)

    def rows() -> Iterator[str]:
        for count, row in enumerate(lines):
            if GEO_END not in row[:40]:
                yield row
            elif count:
                return
            else:
                raise InputError(
                    f"{where} is a GEO series matrix without values, as is usual for sequencing. "
                    "Download the counts from the series' supplementary files."
                )
        raise InputError(f"{where} is truncated: it lacks the line {GEO_END}. Download it again.")

    if len(names) < 2:
        raise InputError(
            f"{where} has GEO's description, but no table right after it. Download it again."
        )
    layout = Layout(separator, names, len(names), above + 1, described=1)
    return Unwrapped(_after(above + 1, rows()), layout)


def _bed(lines: Iterator[str], where: str) -> Unwrapped:
    """QTLtools has a group and a strand after the ID."""
    for above, line in enumerate(islice(lines, MOST_LEADING_LINES), 1):
        separator, names = _header(line)
        if BED_HEADER.match("\t".join(names)):
            names[0] = names[0].lstrip("# ")
            described = 6 if [name.lower() for name in names[5:6]] == ["strand"] else 4
            layout = Layout(separator, names, len(names), above, described, key=3)
            return Unwrapped(_after(above, lines), layout)
    raise InputError(
        f"{where} is not a table of phenotypes, which has the header `#chr start end id` and then "
        "a column for each sample. Add that line. BED intervals alone hold nothing to fit."
    )


def _fsl(lines: Iterator[str], where: str) -> Unwrapped:
    above, settings, first = _leading(lines, "/", where)
    counts = dict(re.findall(r"/(Num\w+)\W+(\d{1,12})", "".join(settings)))
    if "NumContrasts" in counts:
        raise InputError(f"{where} holds FSL's contrasts. Give design.mat, which has the design.")
    rows, width = (int(counts[key]) if key in counts else None for key in ("NumPoints", "NumWaves"))
    return _matrix(above, first, _counted(chain([first], lines), rows, where), width, None, where)


def _afni(lines: Iterator[str], where: str) -> Unwrapped:
    above, comments, first = _leading(lines, "#", where)
    rows = ("\n" if line.lstrip().startswith("#") else line for line in chain([first], lines))
    text = "".join(comments)
    if not re.search(r"^#\s*<\w", text, re.MULTILINE):  # a plain table, perhaps with a header
        header = [line for line in comments[-1:] if re.match(r"#\w", line)]
        return Unwrapped(_after(above - len(header), chain(header, rows)))
    labels, length = AFNI_LABELS.search(text), re.search(r"ni_dimen\W+(\d{1,12})[\"']", text)
    names = [name.strip() for name in labels[2].split(";")] if labels else None
    counted = _counted(rows, int(length[1]) if length else None, where)
    return _matrix(above, first, counted, len(names) if names else None, names, where)


def _matrix(
    above: int,
    first: str,
    rows: Iterator[str],
    width: int | None,
    names: list[str] | None,
    where: str,
) -> Unwrapped:
    """Numbers between spaces or tabs, whose first row is never a header."""
    if not first:
        raise InputError(f"{where} has a header but no rows.")
    spaced = (" ".join(row.split()) + "\n" for row in rows)
    return Unwrapped(_after(above, spaced), Layout(" ", names, width or len(first.split()), above))
