"""What a model is made of, and the questions that it answers."""
