"""The Hogwild implementation of the trainer protocol, on CPU threads."""
