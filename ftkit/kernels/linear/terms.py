"""Turn labeled lines into a sparse matrix of term counts, once for all epochs."""

from ftkit.kernels.native import F32, I32, I64, U8, Struct, kernel
from ftkit.kernels.ngrams import Hashing, hash_word_ngrams, map_buckets_to_rows
from ftkit.kernels.term_counts import TERM_FREQUENCIES, TermCounter, count_term, reset_counter


class TermMatrix(Struct):
    """CSR: example i has `terms[offsets[i] : offsets[i + 1]]`, each with its count in the text."""

    offsets: I64
    terms: I32
    counts: U8


class SparseRows(Struct):
    """CSR: row i has `columns[offsets[i] : offsets[i + 1]]`, and `values` unless that is empty."""

    offsets: I64
    columns: I32
    values: F32


class TokenizedLines(Struct):
    """Line i is `ids[starts[i] : ends[i]]`, and ends with `</s>`."""

    ids: I32
    starts: I64
    ends: I64
    first_label: int  # token ids from here are `label_count` labels
    label_count: int
    hashes: I32  # of each token type
    hashing: Hashing
    start_marker_count: int  # 1 if word n-grams begin with a `</s>`, which fastText's do not


@kernel
def count_terms(
    lines: TokenizedLines,
    counter: TermCounter,
    rolling_hashes: I64,
    buckets: I32,
    matrix: TermMatrix,
    labels: SparseRows,
) -> None:
    """Write each line's distinct terms and labels. A token's term is its id, and a word n-gram's
    is `len(lines.hashes)` plus its bucket."""
    hashing, entry, label_entry = lines.hashing, 0, 0
    for line in range(len(lines.starts)):
        tokens = lines.ids[lines.starts[line] : lines.ends[line]]
        reset_counter(counter, len(tokens) * max(hashing.word_ngrams, 1))
        rolling_hashes[0] = lines.hashes[tokens[len(tokens) - 1]]
        token_index = lines.start_marker_count
        for i in range(len(tokens)):
            token = tokens[i]
            count_term(counter, token)
            if hashing.word_ngrams > 1 and not 0 <= token - lines.first_label < lines.label_count:
                count = hash_word_ngrams(
                    hashing, rolling_hashes, token_index, lines.hashes[token], buckets
                )
                for j in range(count):
                    count_term(counter, len(lines.hashes) + buckets[j])
                token_index += 1
        for i in range(counter.size):
            term = counter.keys[i]
            if 0 <= term - lines.first_label < lines.label_count:
                labels.columns[label_entry] = term - lines.first_label
                label_entry += 1
            else:
                matrix.terms[entry], matrix.counts[entry] = term, counter.counts[i]
                entry += 1
        matrix.offsets[line + 1], labels.offsets[line + 1] = entry, label_entry


@kernel
def count_buckets(terms: I32, first_bucket: int, increment: int, counts: U8) -> None:
    """`counts[term - first_bucket] += increment` for each term from `first_bucket`, up to 2."""
    for i in range(len(terms)):
        if terms[i] >= first_bucket:
            counts[terms[i] - first_bucket] = min(counts[terms[i] - first_bucket] + increment, 2)


@kernel
def map_terms_to_rows(terms: I32, first_bucket: int, hashing: Hashing, scratch: I32) -> None:
    """Replace each term `first_bucket + bucket` by `first_bucket + 1 + row`, or by `first_bucket`
    if the bucket has no row."""
    for i in range(len(terms)):
        if terms[i] >= first_bucket:
            scratch[0] = terms[i] - first_bucket
            has_row = map_buckets_to_rows(hashing, scratch[:1], first_bucket + 1)
            terms[i] = scratch[0] if has_row else first_bucket


@kernel
def compute_squared_norms(matrix: TermMatrix, term_energies: F32, out: F32) -> None:
    """`out[i] = sum(tf ** 2 * term_energies)` over the terms of example i."""
    for i in range(len(out)):
        total = 0.0
        for entry in range(matrix.offsets[i], matrix.offsets[i + 1]):
            frequency = TERM_FREQUENCIES[matrix.counts[entry]]
            total += frequency * frequency * term_energies[matrix.terms[entry]]
        out[i] = total
