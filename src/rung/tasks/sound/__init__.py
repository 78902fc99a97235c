"""Sound: classes of clips, transcripts, and a trigger word."""
