"""Driving a model that cannot call tools: constrained steps, and code in a fence."""
