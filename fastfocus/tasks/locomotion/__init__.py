"""D4RL's HalfCheetah, Hopper and Walker2d, on both engines."""
