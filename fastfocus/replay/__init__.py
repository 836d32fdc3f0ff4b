"""The replay buffer and the rules that mix offline rows into it."""
