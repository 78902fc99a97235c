"""Four tasks on text: ``classify``, ``tag``, ``language`` and ``translate``. The modules beside
those hold what they share."""
