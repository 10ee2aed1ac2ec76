"""Opens sessions: connects a model, starts sub-agents, and lists the features."""
