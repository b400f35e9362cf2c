"""The commands test, test-label and eval."""

import math
from typing import TYPE_CHECKING, Any

import click

import ftkit
from ftkit.cli.output import write_json, write_stdout, write_table
from ftkit.cli.parsing import (
    NumberType,
    add_flags,
    boolean_flag,
    define_command,
    json_flag,
    model_argument,
    prediction_arguments,
    typos_flag,
    value_flag,
)
from ftkit.options import (
    InputOptions,
    PoolingOptions,
    PredictionOptions,
    RankingOptions,
    get_specs,
    parse_options,
)
from ftkit.overwrite import check_outputs

if TYPE_CHECKING:
    from ftkit.evaluation.metrics import Scores

MAX_CONFUSIONS = 10
LABEL_LINE = "F1-Score : {f1score}  Precision : {precision}  Recall : {recall}   {label}\n"


def _parse_ranking(flags: dict[str, Any]) -> PredictionOptions:
    """Remove the options of `RankingOptions` from `flags`, and parse them."""
    values = {name: flags.pop(name) for name in get_specs(RankingOptions)}
    return parse_options(PredictionOptions, values)


def _write_totals(scores: Scores, options: PredictionOptions, number_format: str) -> None:
    k = options.k
    precision, recall = (format(x, number_format) for x in (scores.precision, scores.recall))
    write_stdout(f"N\t{scores.line_count}\nP@{k}\t{precision}\nR@{k}\t{recall}\n")
    if options.minPrecision is not None:
        write_stdout(f"Coverage\t{scores.coverage:{number_format}}\n")


def _write_coverage_curve(points: list[dict[str, float]]) -> None:
    rows = [("abstention", "coverage", "precision")]
    for point in points:
        (name, value), *_ = point.items()
        setting = f"{'threshold' if name == 'threshold' else '-minPrecision'} {value:g}"
        rows.append((setting, f"{point['coverage']:.3f}", f"{point['precision']:.3f}"))
    write_table(rows)


def _write_report(scores: Scores) -> None:
    report = scores.report()
    write_stdout(f"Accuracy\t{scores.accuracy:.3g}\nMicro-F1\t{scores.f1:.3g}\n")
    write_stdout(f"Macro-F1\t{scores.macro_f1:.3g}\n\n")
    rows = [("label", "precision", "recall", "F1", "support")]
    for label, metrics in report["labels"].items():
        precision, recall, f1 = (f"{metrics[x]:.3f}" for x in ("precision", "recall", "f1score"))
        rows.append((label, precision, recall, f1, metrics["support"]))
    write_table(rows)
    if confusions := scores.get_top_confusions(MAX_CONFUSIONS):
        write_stdout("\n")
        write_table([("gold", "mistaken for", "lines"), *confusions])
    if points := report["coverage_curve"]:
        write_stdout("\n")
        _write_coverage_curve(points)


def _write_regression_scores(scores: Any, as_json: bool) -> None:
    if as_json:
        return write_json(scores.report())
    write_stdout("N\t{}\nPearson\t{:.3g}\nSpearman\t{:.3g}\nRMSE\t{:.3g}\n".format(*scores))


@define_command("test", "ftkit test model.bin test.txt -report")
@prediction_arguments
@add_flags(RankingOptions, exclude=["k", "threshold"])
@add_flags(InputOptions)
@boolean_flag(
    "-report",
    "Add accuracy, micro- and macro-F1, per-label metrics, the top confusions, and coverage "
    "against precision.",
)
@json_flag
@value_flag(
    "-html",
    "Write an interactive report on labels, thresholds, confusions and calibration.",
    dest="html_path",
    metavar="FILE",
)
def evaluate_classifier(
    model_path: str,
    file: str,
    report: bool,
    as_json: bool,
    html_path: str | None,
    **flags: Any,
) -> None:
    """Measure precision and recall at K on a labelled file.

    FILE may be - for standard input. K is 1 by default, -1 for all labels, or auto for the labels
    that apply. THRESHOLD is the minimum probability of a predicted label. For a regression model,
    measure the Pearson and Spearman correlations and the root mean squared error.
    """
    options = _parse_ranking(flags)
    check_outputs([html_path], [model_path, file])
    model = ftkit.load_model(model_path)
    ranking = {name: getattr(options, name) for name in get_specs(RankingOptions)}
    if model.is_regression and not html_path:
        return _write_regression_scores(model.test(file, **ranking, **flags), as_json)
    if html_path:
        from ftkit.atomic import atomic_write
        from ftkit.evaluation.html_report import render_html_report
        from ftkit.model.decisions import DecisionRule

        rule = DecisionRule(model.classifier, options)
        scores, html = render_html_report(rule, list(model.read_lines(file, **flags)))
        with atomic_write(html_path) as html_file:
            html_file.write(html.encode())
    else:
        scores = model.scores(file, coverage_curve=report or as_json, **ranking, **flags)
    if as_json:
        ranking["min_precision"] = ranking.pop("minPrecision")
        return write_json(ranking | scores.report())
    _write_totals(scores, options, ".3g")
    if report:
        _write_report(scores)


@define_command("test-label", "ftkit test-label model.bin test.txt")
@prediction_arguments
@add_flags(RankingOptions, exclude=["k", "threshold"])
@add_flags(InputOptions)
def evaluate_labels(model_path: str, file: str, **flags: Any) -> None:
    """Measure the F1, precision and recall of each label.

    The arguments are those of `test`.
    """
    options = _parse_ranking(dict(flags))
    scores = ftkit.load_model(model_path).scores(file, coverage_curve=False, **flags)
    lines = []
    for label in scores.label_names:
        metrics = scores.get_label_metrics(label).items()
        cells = {name: "--------" if math.isnan(x) else f"{x:.6f}" for name, x in metrics}
        lines.append(LABEL_LINE.format(label=label, **cells))
    write_stdout("".join(lines))
    _write_totals(scores, options, ".3f")


@define_command("eval", "ftkit eval model.bin wordsim353.tsv questions-words.txt")
@model_argument
@click.argument("patterns", nargs=-1, required=True, metavar="SET...")
@value_flag(
    "-limit",
    "Restrict analogies to this many of the most frequent words.",
    type=NumberType(int, minimum=1),
    default=30_000,
    show_default=True,
)
@typos_flag
@add_flags(PoolingOptions, defaults={"pooling": "sif"})
@json_flag
def evaluate_vectors(
    model_path: str,
    patterns: tuple[str, ...],
    limit: int,
    typos: bool,
    pooling: str | None,
    as_json: bool,
) -> None:
    """Evaluate word vectors on word similarity, sentence similarity and analogy sets.

    The scores are Spearman's correlation and accuracy, multiplied by 100.
    """
    from ftkit.text.sources import expand_globs

    paths, model = expand_globs(patterns), ftkit.load_model(model_path)
    results = {path: model.evaluate(path, limit, typos, pooling=pooling) for path in paths}
    if as_json:
        return write_json(results)
    rows: list[tuple[Any, ...]] = [("set", "score", "of", "unknown")]
    for path, result in results.items():
        if "spearman" in result:
            spearman = f"{100 * result['spearman']:.1f}"
            title = f"{path}: -pooling {result['pooling']}" if "pooling" in result else path
            rows.append((title, spearman, result["pairs"], result["unknown"]))
        for name, section in result.get("sections", {}).items():
            accuracy = f"{100 * section['accuracy']:.1f}"
            rows.append((f"{path}: {name}", accuracy, section["asked"], section["skipped"]))
    write_table(rows)


COMMANDS = [evaluate_classifier, evaluate_labels, evaluate_vectors]
