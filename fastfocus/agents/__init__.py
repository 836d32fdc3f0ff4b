"""Networks, losses and learners, each written for one lane."""
