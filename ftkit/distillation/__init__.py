"""`distill`: static word and n-gram vectors, fitted to a transformer's sentence vectors."""
