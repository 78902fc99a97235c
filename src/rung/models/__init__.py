"""The families of models: how each is planned, built, trained and exported."""
