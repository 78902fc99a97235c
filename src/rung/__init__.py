"""From your own files to a trained network, a ladder of errors and the next step."""
