"""The join, and what is learned online from its feedback."""
