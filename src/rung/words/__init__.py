"""Word vectors at work, whoever made them: neighbours, analogies, scores and debiasing."""
