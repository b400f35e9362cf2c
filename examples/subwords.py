"""Word vectors with and without character n-grams, as in Bojanowski et al. (2017).

python examples/subwords.py corpus.txt rare-words.tsv questions-words.txt
"""

import sys

import ftkit

corpus, *evaluation_paths = sys.argv[1:]
for maxn in 0, 6:
    model = ftkit.train_unsupervised(corpus, maxn=maxn)
    for path in evaluation_paths:
        result = model.evaluate(path)
        score = (
            result["sections"]["syntactic"]["accuracy"]
            if "sections" in result
            else result["spearman"]
        )
        print(f"-maxn {maxn}  {path}  {100 * score:.1f}")
