"""Read the training text once, and create trainers for it."""

from dataclasses import dataclass, replace

from ftkit import formats
from ftkit.errors import InputError, OptionError
from ftkit.log import logger, warn
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.tasks import REGRESSION
from ftkit.text.corpus import Corpus, CorpusBuilder
from ftkit.text.labels import check_corpus_labels
from ftkit.text.readers import get_input_size, read_lines
from ftkit.text.sources import Input
from ftkit.training import defaults, migration, warm_start
from ftkit.training.cpu.deterministic import create_classifier_trainer, create_vector_trainer
from ftkit.training.examples import ExampleIndex, index_examples
from ftkit.training.linear import defaults as linear_defaults
from ftkit.training.linear import fasttext_trainer
from ftkit.training.linear.continuation import ContinuedTrainer
from ftkit.training.linear.pretrained import PretrainedTrainer
from ftkit.training.linear.regression import RegressionTrainer
from ftkit.training.linear.trainer import LinearTrainer
from ftkit.training.protocol import Trainer
from ftkit.training.replay import add_replay_examples

MIN_SLOW_LABEL_COUNT = 2000


@dataclass(frozen=True)
class TrainingData:
    """A tokenized corpus, from which any number of models can be trained."""

    options: Options  # the user's, plus those that `initial_weights` determine
    corpus: Corpus
    examples: ExampleIndex | None  # None for word vectors
    initial_weights: Weights | None

    def resolve_options(self, options: Options) -> Options:
        """Return `options` with the defaults that depend on the corpus."""
        if self.examples is None:
            return options if options.continueFrom else replace(options, wordNgrams=1)
        if fasttext_trainer.is_requested(options):
            resolved = fasttext_trainer.infer_defaults(self.examples, options)
            is_explicit = "optimizer" in options.explicit_options
            if is_explicit or fasttext_trainer.is_within_size_limit(self.examples, resolved):
                return resolved
        infer_defaults = (linear_defaults if options.is_linear else defaults).infer_defaults
        return infer_defaults(self.examples, options)

    def create_trainer(self, options: Options, checkpoint: Weights | None = None) -> Trainer:
        """Create a trainer for a result of `resolve_options`, with the buckets of `checkpoint`."""
        if not options.uses_ngrams:
            options = replace(options, bucket=0)
        is_compatible = checkpoint and checkpoint.options.get_stored_settings() == (
            options.get_stored_settings()
        )
        initial_weights = checkpoint if is_compatible else self.initial_weights
        if self.examples is None:
            return create_vector_trainer(self.corpus, options, initial_weights)
        _check_features(self.corpus, options)
        if options.task is REGRESSION:
            return RegressionTrainer(self.examples, options)
        if options.is_linear and self.initial_weights and options.continueFrom:
            return ContinuedTrainer(self.examples, options, self.initial_weights)
        if options.is_linear and self.initial_weights and options.pretrainedVectors:
            return PretrainedTrainer(self.examples, options, self.initial_weights)
        if options.is_linear:
            return LinearTrainer(self.examples, options)
        if options.optimizer == "linear":
            return fasttext_trainer.FastTextTrainer(self.examples, options)
        label_count = self.corpus.vocabulary.label_count
        if options.loss_type.scores_all_outputs and label_count >= MIN_SLOW_LABEL_COUNT:
            logger.info(
                f"-loss {options.loss} scores all {label_count:,} labels in each step; "
                "-loss hs is much faster, but less accurate"
            )
        if not (self.initial_weights and options.continueFrom):
            return create_classifier_trainer(self.examples, options, initial_weights)
        examples = add_replay_examples(self.examples, self.initial_weights, options.seed)
        trainer = create_classifier_trainer(examples, options, initial_weights)
        if options.optimizer == "adagrad":
            warm_start.scale_adagrad_accumulators(
                trainer, self.initial_weights, self.corpus.token_count, examples.synthetic_count > 0
            )
        return trainer


def _check_features(corpus: Corpus, options: Options) -> None:
    """Raise `InputError` if a classifier would have no feature but `</s>`."""
    word_count = corpus.vocabulary.word_count
    if options.uses_ngrams or word_count > (corpus.end_of_line_id < word_count):
        return
    if options.minCount > 1:
        raise InputError(f"no word occurs {options.minCount} times or more; lower -minCount")
    raise InputError(
        "every token is too long and rare to be stored as a word; "
        "add -minn 1 -maxn 3 for character n-grams, or -minCount 1 to store the tokens"
    )


def read_training_data(
    source: Input,
    options: Options,
    initial_weights: Weights | None = None,
    checkpoint: Weights | None = None,
) -> TrainingData:
    """Tokenize `source`. `-continue` and `-pretrainedVectors` override `initial_weights`."""
    chunks = read_lines(source, options, split_long_lines=True)
    is_distilled = False
    if path := options.continueFrom:
        initial_weights = formats.load_weights(path, verify=True)
        options = warm_start.resolve_continue_options(options, initial_weights, path)
    elif path := options.pretrainedVectors:
        initial_weights = formats.load_weights(path, verify=True)
        is_distilled = initial_weights.pooling == "sum"
        if not (is_distilled and linear_defaults.select_architecture(options, True).is_linear):
            options = warm_start.resolve_pretrained_options(options, initial_weights, path)
    if checkpoint:
        options = migration.inherit_inferred_options(options, checkpoint)
    options = linear_defaults.select_architecture(options, is_distilled)
    if (
        not fasttext_trainer.is_requested(options)
        and options.minn
        and not options.maxn
        and options.explicit_options & {"minn", "maxn"} == {"minn"}
    ):
        warn(f"-minn {options.minn} does nothing while -maxn is 0")
    formats.resolve_format(
        options, options.export.format, "the model", options.export.prenormalized
    )

    builder = CorpusBuilder(options)
    builder.read_chunks(chunks, get_input_size(source))
    if not builder.token_count:
        raise InputError("the training text is empty")
    check_corpus_labels(builder.table.texts, builder.counts, options)
    logger.info(f"Read {builder.token_count:,} words")
    initial_vocabulary = (
        warm_start.get_initial_vocabulary(initial_weights, options) if initial_weights else None
    )
    checkpoint_vocabulary = (
        checkpoint.vocabulary if checkpoint and migration.is_dense_run(checkpoint) else None
    )
    corpus = builder.build_corpus(initial_vocabulary, checkpoint_vocabulary)
    if corpus.targets and not options.is_linear:
        raise OptionError(
            "example weights, soft labels and -targetField need the linear architecture; omit "
            "-architecture embedding, -lr, -dim, -optimizer, -pretrainedVectors, -loss hs or ns, "
            "and -format fasttext"
        )
    logger.info(f"Number of words:  {corpus.vocabulary.word_count}")
    examples = (
        index_examples(corpus, options, builder.first_line_preview)
        if options.task.is_supervised
        else None
    )
    return TrainingData(options, corpus, examples, initial_weights)
