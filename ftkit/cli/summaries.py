"""The first sentence of each command's help, so that `ftkit --help` imports no command.

The tests compare them with the commands.
"""

SUMMARIES = {
    "supervised": "Train a classifier on lines such as `__label__spam buy now`.",
    "skipgram": "Train word vectors by predicting the context of each word.",
    "cbow": "Train word vectors by predicting each word from its context.",
    "distill": "Fit word vectors to the sentence vectors of a transformer.",
    "test": "Measure precision and recall at K on a labelled file.",
    "test-label": "Measure the F1, precision and recall of each label.",
    "eval": "Evaluate word vectors on word similarity, sentence similarity and analogy sets.",
    "audit": "Cross-validate a classifier, and list the defects of its training data.",
    "predict": "Print the K most probable labels of each line.",
    "predict-prob": "Print the K most probable labels of each line, with their probabilities.",
    "explain": "Show how much each word and n-gram contributes to a prediction.",
    "print-word-vectors": "Print the vector of each word on standard input, known or not.",
    "print-sentence-vectors": "Print the vector of each line on standard input.",
    "print-ngrams": "Print the vectors of a word's character n-grams.",
    "nn": "Print the K nearest neighbors of each word.",
    "analogies": "Print the K words nearest to A - B + C for each triplet of words.",
    "info": "Describe a model: its settings, its vocabulary and the size of each part.",
    "dump": "Print a model's settings, its vocabulary or a matrix, as fastText does.",
    "convert": "Write a model in another format.",
    "normalize": "Print each line as a model normalizes it, for use with fastText.",
    "shrink": "Write a smaller copy of MODEL, and report what it loses.",
    "quantize": "Quantize a model as fastText does.",
    "compare": "Measure how closely the word vectors of model B follow those of model A.",
    "score": "Add predictions to JSON Lines, CSV, TSV or Parquet shards, and filter them.",
    "embed": "Write the sentence vector of each record of JSON Lines, CSV, TSV or Parquet shards.",
    "search": "Print the records of a corpus that are nearest to each query.",
    "dedupe": (
        "Remove or group the records that nearly repeat an earlier one, or one of another corpus."
    ),
    "plot": "Draw words, or a sample of records, on an interactive HTML page.",
    "serve": "Serve predictions, explanations, neighbors and embeddings over HTTP.",
    "compile": "Compile every kernel now, so that no later command has to.",
}
