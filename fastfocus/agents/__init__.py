"""The interface that a learner has, the registry, and one module for each learner."""
