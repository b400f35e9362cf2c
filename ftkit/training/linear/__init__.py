"""The linear classifier: sparse weights in label space, on L2-normalized weighted features.

`dataset` counts each example's terms, `scales` weights the features, `estimator` runs SGD on a
subset of the examples, `calibration` turns held-out scores into probabilities, and `trainer`
combines them. `regression` fits one column to numeric targets, and `fasttext_trainer` exports
the weights as an embedding model. `continuation` trains a model
further, on examples that `replay` draws from its `term_counts`, or from `pruned_counts` if shrunk.
"""
