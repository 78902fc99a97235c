"""Each function turns part of a document into blocks, and gives none if that was not measured."""
