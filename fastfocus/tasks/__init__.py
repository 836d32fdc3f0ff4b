"""What a learner is trained and scored in: the interface, the registry and each kind of task."""
