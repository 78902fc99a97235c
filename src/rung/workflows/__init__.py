"""What each verb does: train, diagnose, predict, evaluate, tune, improve, compare and export."""
