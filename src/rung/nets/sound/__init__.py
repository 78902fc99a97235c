"""Networks on log-mel spectrograms [n, mels, frames], in decibels."""
