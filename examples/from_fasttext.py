"""A program written for fastText. Only the import has changed.

python examples/from_fasttext.py train.txt test.txt model.ftz
"""

import sys

import ftkit as fasttext

train, test, output = sys.argv[1:]
model = fasttext.train_supervised(input=train, lr=1.0, epoch=25, wordNgrams=2)
model.quantize(input=train, qnorm=True, retrain=True, cutoff=100_000)
model.save_model(output)  # a .ftz is in fastText's own format
print(fasttext.load_model(output).test(test))
