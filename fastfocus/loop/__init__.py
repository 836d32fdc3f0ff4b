"""The compiled loops, each written for one lane."""
