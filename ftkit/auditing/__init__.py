"""Find the defects of a labeled data set.

`rows` keeps the input's text and locations, `cross_validation` predicts each row with a model that
was trained without it, and `report` derives the scores and the findings from both.
"""
