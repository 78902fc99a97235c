"""The engine for a GPU: k nets of one shape on a leading axis, in batched products."""
