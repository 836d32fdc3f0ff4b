"""The ant, the mazes and the engines that step them."""
