"""The command audit."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ftkit
from ftkit.cli.output import format_table, write_json
from ftkit.cli.parsing import NumberType, add_flags, define_command, json_flag, value_flag
from ftkit.options import get_specs
from ftkit.options.audit import OPTION_NAMES, AuditOptions
from ftkit.tasks import TASKS
from ftkit.terminal import write_stdout

MAX_TEXT_LENGTH = 60
MAX_CONFLICT_ROWS = 10  # of one text

type Finding = dict[str, Any]
type Cells = dict[str, Any]  # by column heading


def _format_location(row: Finding) -> str:
    return f"{row['file']}:{row['line']}"


def _format_row(row: Finding, **cells: Any) -> Cells:
    text = " ".join(row["text"].split())
    return {
        "row": _format_location(row),
        **({} if row["id"] is None else {"id": " ".join(row["id"].split())}),
        "label": " ".join(row["labels"]),
        **cells,
        "text": text[: MAX_TEXT_LENGTH - 3] + "..." if len(text) > MAX_TEXT_LENGTH else text,
    }


def _format_label_error(row: Finding) -> list[Cells]:
    """Show the whole suggested label set."""
    suggested = [*(label for label in row["labels"] if label != row["replaces"]), row["suggested"]]
    return [
        _format_row(row, suggested=" ".join(suggested), probability=f"{row['probability']:.2f}")
    ]


def _format_conflict(conflict: Finding) -> list[Cells]:
    """Show the first row of each label set."""
    variants: dict[frozenset[str], list[Finding]] = {}
    for row in conflict["rows"]:
        variants.setdefault(frozenset(row["labels"]), []).append(row)
    return [_format_row(rows[0], rows=len(rows)) for rows in variants.values()][:MAX_CONFLICT_ROWS]


def _format_overlap(overlap: Finding) -> list[Cells]:
    (first, second), fraction = overlap["labels"], f"{overlap['fraction']:.2f}"
    return [{"label": first, "and": second, "confused": overlap["count"], "fraction": fraction}]


def _format_rare_label(row: Finding) -> list[Cells]:
    return [_format_row(row, label=row["label"], texts=row["texts"])]


def _format_leak(row: Finding) -> list[Cells]:
    return [_format_row(row, **{"same as": _format_location(row["training_row"])})]


SECTIONS: dict[str, tuple[str, Callable[[Finding], list[Cells]]]] = {
    "label_errors": ("Probable label errors", _format_label_error),
    "conflicts": ("Duplicate texts with conflicting labels", _format_conflict),
    "overlaps": ("Overlapping label pairs", _format_overlap),
    "rare_labels": ("Labels with too few texts to check", _format_rare_label),
    "leaks": ("Test rows whose text is in the training input", _format_leak),
}


def _format_report(report: dict[str, Any], max_count: int) -> Iterator[str]:
    yield (
        "N\t{rows}\nDuplicates\t{duplicate_rows}\nFolds\t{folds}\nAccuracy\t{accuracy:.3g}\n"
        "Micro-F1\t{micro_f1:.3g}\nMacro-F1\t{macro_f1:.3g}\n"
    ).format_map(report)
    for key, (title, format_finding) in SECTIONS.items():
        if (findings := report[key]) is None:
            continue
        note = f"; the first {max_count} follow (-top)" if len(findings) > max_count > 0 else ""
        yield f"\n{title}: {len(findings)}{note}\n"
        if rows := [cells for each in findings[:max_count] for cells in format_finding(each)]:
            yield format_table([rows[0], *(cells.values() for cells in rows)])


@define_command("audit", "ftkit audit -input train.txt -test test.txt")
@value_flag(
    "-input",
    "Labeled text: files, globs, or - for standard input.",
    multiple=True,
    required=True,
    metavar="FILE...",
)
@value_flag(
    "-top",
    "Number of findings of each kind to print; -json prints all.",
    type=NumberType(int, minimum=0),
    default=10,
    show_default=True,
)
@json_flag
@add_flags(
    AuditOptions,
    exclude=get_specs(AuditOptions).keys() - OPTION_NAMES,
    listed={*OPTION_NAMES} - {"targetField"},
    defaults={
        **TASKS["supervised"].option_defaults,
        **dict.fromkeys(("loss", "epoch", "wordNgrams", "minn", "maxn"), "as in supervised"),
    },
)
def audit_labels(input: tuple[str, ...], top: int, as_json: bool, **flags: Any) -> None:
    """Cross-validate a classifier, and list the defects of its training data.

    The findings are probable label errors, duplicate texts with conflicting labels, label pairs
    that overlap, labels with too few texts, and with -test the rows that leak between the files.
    """
    from ftkit.overwrite import check_stdout
    from ftkit.text.sources import expand_globs

    paths = expand_globs(input)
    check_stdout([*paths, flags["test"]])
    report = ftkit.audit(list(map(Path, paths)), **flags)
    write_json(report) if as_json else write_stdout("".join(_format_report(report, top)))


COMMANDS = [audit_labels]
