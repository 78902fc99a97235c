"""The kinds of input: how each is read, preprocessed, batched and shown."""
