"""The process that trains. Only it imports torch."""
