"""``rung predict``: a stored run's answers on new data, and their explanations."""
